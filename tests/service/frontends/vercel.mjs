// Holds a chat with the class behind the AI SDK's useChat. Each line of input is a command; each answer is its state.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const ai = createRequire(import.meta.url)("ai");
const [url, key, id] = process.argv.slice(2);
const state = {
  status: "ready",
  messages: [],
  pushMessage: (message) => state.messages.push(message),
  popMessage: () => state.messages.pop(),
  replaceMessage: (index, message) => (state.messages[index] = message),
  snapshot: (thing) => structuredClone(thing),
};
let finished;
const chat = new (class extends ai.AbstractChat {})({
  id,
  state,
  transport: new ai.DefaultChatTransport({ api: `${url}/v1/vercel`, headers: { Authorization: `Bearer ${key}` } }),
  sendAutomaticallyWhen: ai.lastAssistantMessageIsCompleteWithApprovalResponses,
  onFinish: () => finished(),
});

for await (const line of createInterface({ input: process.stdin })) {
  const { say, files, answers, regenerate, pickUp } = JSON.parse(line);
  const done = new Promise((resolve) => (finished = resolve));
  if (answers) for (const answer of answers) await chat.addToolApprovalResponse(answer);
  else if (regenerate) await chat.regenerate();
  else if (pickUp) await chat.resumeStream();
  else await chat.sendMessage(say && { text: say, files });
  await done;
  console.log(JSON.stringify({ messages: chat.messages, error: chat.error?.message ?? null }));
}
