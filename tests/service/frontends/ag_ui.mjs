// Holds a chat with AG-UI's own client. Each line of input is a command; each answer is the client's state.
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { HttpAgent } = createRequire(import.meta.url)("@ag-ui/client");
const [url, key, threadId] = process.argv.slice(2);
const agent = new HttpAgent({ url: `${url}/v1/ag-ui`, headers: { Authorization: `Bearer ${key}` }, threadId });

for await (const line of createInterface({ input: process.stdin })) {
  const { say, resume } = JSON.parse(line);
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  let error = null;
  const onRunErrorEvent = ({ event }) => void (error = event.message);
  await agent.runAgent({ resume }, { onRunErrorEvent }).catch((thrown) => (error = thrown.message));
  console.log(JSON.stringify({ messages: agent.messages, interrupts: agent.pendingInterrupts, error }));
}
