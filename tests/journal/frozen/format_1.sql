BEGIN TRANSACTION;
CREATE TABLE toolrail_calls (
	"key" TEXT NOT NULL,
	state TEXT NOT NULL,
	run_id TEXT,
	caller TEXT,
	batch TEXT,
	revision INTEGER NOT NULL,
	created DOUBLE NOT NULL,
	updated DOUBLE NOT NULL,
	body TEXT NOT NULL,
	PRIMARY KEY ("key"),
	FOREIGN KEY(run_id) REFERENCES toolrail_runs (id) ON DELETE CASCADE
);
INSERT INTO "toolrail_calls" VALUES('completed:1:2','done','completed',NULL,NULL,4,1.7987392658975498676e+09,1.79873926590707159042e+09,'{"name": "pay", "sent": {}, "made": [], "arguments": {}, "defaults": {}, "definition": "508aabdcf9bac6a611358706c3ca2d481aa10dc0b21269cfdb3f5a522eee3e13", "approved": true, "decided_by": null, "reason": "", "round": 1, "owner": "1@elsewhere", "deadline": 1.0, "doubted": false, "result": {"id": "call_2", "name": "pay", "arguments": {}, "output": "pay receipt", "content": "pay receipt", "error": null, "repairs": [], "media": [], "seconds": 0.0, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}');
INSERT INTO "toolrail_calls" VALUES('completed:1:3','done','completed',NULL,NULL,2,1.79873926590800571438e+09,1.79873926591025257108e+09,'{"name": "mail", "sent": {}, "made": [], "arguments": {}, "defaults": {}, "definition": "4feda214649078efb233b1aa621a55c616700f1d1df2b8c1f538cf97f631b8c8", "approved": false, "decided_by": null, "reason": "", "round": 1, "owner": "1@elsewhere", "deadline": 1.0, "doubted": false, "result": {"id": "call_3", "name": "mail", "arguments": {}, "output": "mail receipt", "content": "mail receipt", "error": null, "repairs": [], "media": [], "seconds": 0.0, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}');
INSERT INTO "toolrail_calls" VALUES('approved:1:2','ready','approved',NULL,NULL,2,1.79873926592232155803e+09,1.79873926592529511454e+09,'{"name": "pay", "sent": {}, "made": [], "arguments": {}, "defaults": {}, "definition": "508aabdcf9bac6a611358706c3ca2d481aa10dc0b21269cfdb3f5a522eee3e13", "approved": true, "decided_by": null, "reason": "", "round": 1, "owner": "", "deadline": null, "doubted": false, "result": null}');
INSERT INTO "toolrail_calls" VALUES('crashed:1:2','running','crashed',NULL,NULL,3,1.79873926660748100284e+09,1.79873926661623215672e+09,'{"name": "pay", "sent": {}, "made": [], "arguments": {}, "defaults": {}, "definition": "508aabdcf9bac6a611358706c3ca2d481aa10dc0b21269cfdb3f5a522eee3e13", "approved": true, "decided_by": null, "reason": "", "round": 1, "owner": "1@elsewhere", "deadline": 1.0, "doubted": false, "result": null}');
INSERT INTO "toolrail_calls" VALUES('key','done',NULL,NULL,NULL,2,1798739266.62896,1.79873926663152527809e+09,'{"name": "mail", "sent": {}, "made": [], "arguments": {}, "defaults": {}, "definition": "4feda214649078efb233b1aa621a55c616700f1d1df2b8c1f538cf97f631b8c8", "approved": false, "decided_by": null, "reason": "", "round": 1, "owner": "1@elsewhere", "deadline": 1.0, "doubted": false, "result": {"id": "1", "name": "mail", "arguments": {}, "output": "mail receipt", "content": "mail receipt", "error": null, "repairs": [], "media": [], "seconds": 0.0, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}');
CREATE TABLE toolrail_meta (
	version INTEGER NOT NULL
);
INSERT INTO "toolrail_meta" VALUES(1);
CREATE TABLE toolrail_runs (
	id TEXT NOT NULL,
	status TEXT NOT NULL,
	caller TEXT,
	root TEXT,
	title TEXT NOT NULL,
	created DOUBLE NOT NULL,
	updated DOUBLE NOT NULL,
	pending TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "toolrail_runs" VALUES('completed','completed',NULL,NULL,'go',1.79873926588916444773e+09,1.79873926591389369971e+09,'[]');
INSERT INTO "toolrail_runs" VALUES('approved','paused',NULL,NULL,'go',1.79873926591450357436e+09,1.79873926592370462422e+09,'["approved:1:2"]');
INSERT INTO "toolrail_runs" VALUES('crashed','paused',NULL,NULL,'go',1.79873926659487056735e+09,1.79873926660997509956e+09,'["crashed:1:2"]');
CREATE TABLE toolrail_steps (
	run_id TEXT NOT NULL,
	position INTEGER NOT NULL,
	body TEXT NOT NULL,
	PRIMARY KEY (run_id, position),
	FOREIGN KEY(run_id) REFERENCES toolrail_runs (id) ON DELETE CASCADE
);
INSERT INTO "toolrail_steps" VALUES('completed',0,'{"type": "start", "messages": [{"role": "user", "content": "go"}], "system_prompt": null, "caller": null, "allowed_tools": null, "some_tools": ["pay", "mail"]}');
INSERT INTO "toolrail_steps" VALUES('completed',1,'{"type": "turn", "message": {"role": "assistant", "content": null, "tool_calls": [{"id": "call_0", "type": "function", "function": {"name": "look", "arguments": "{}"}}, {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}, {"id": "call_2", "type": "function", "function": {"name": "pay", "arguments": "{}"}}, {"id": "call_3", "type": "function", "function": {"name": "mail", "arguments": "{}"}}]}, "calls": [{"id": "call_0", "name": "look", "arguments": "{}"}, {"id": "call_1", "name": "look", "arguments": "{}"}, {"id": "call_2", "name": "pay", "arguments": "{}"}, {"id": "call_3", "name": "mail", "arguments": "{}"}], "stop": "end", "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}');
INSERT INTO "toolrail_steps" VALUES('completed',2,'{"type": "results", "results": {"0": {"id": "call_0", "name": "look", "arguments": {}, "output": "seen", "content": "seen", "error": null, "repairs": [], "media": [], "seconds": 0.0008561680001548666, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}, "1": {"id": "call_1", "name": "look", "arguments": {}, "output": "seen", "content": "seen", "error": null, "repairs": [], "media": [], "seconds": 0.0002868480000870477, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}}');
INSERT INTO "toolrail_steps" VALUES('completed',3,'{"type": "halt", "status": "paused", "output": "", "pending": [{"key": "completed:1:2", "name": "pay", "arguments": {}, "caller": null, "waits_for": "approval"}]}');
INSERT INTO "toolrail_steps" VALUES('completed',4,'{"type": "results", "results": {"2": {"id": "call_2", "name": "pay", "arguments": {}, "output": "pay receipt", "content": "pay receipt", "error": null, "repairs": [], "media": [], "seconds": 0.003337050000027375, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}, "3": {"id": "call_3", "name": "mail", "arguments": {}, "output": "mail receipt", "content": "mail receipt", "error": null, "repairs": [], "media": [], "seconds": 0.0036181939999551105, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}}');
INSERT INTO "toolrail_steps" VALUES('completed',5,'{"type": "turn", "message": {"role": "assistant", "content": "done"}, "calls": [], "stop": "end", "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}');
INSERT INTO "toolrail_steps" VALUES('completed',6,'{"type": "halt", "status": "completed", "output": "done", "pending": []}');
INSERT INTO "toolrail_steps" VALUES('approved',0,'{"type": "start", "messages": [{"role": "user", "content": "go"}], "system_prompt": null, "caller": null, "allowed_tools": null, "some_tools": ["pay", "mail"]}');
INSERT INTO "toolrail_steps" VALUES('approved',1,'{"type": "turn", "message": {"role": "assistant", "content": null, "tool_calls": [{"id": "call_0", "type": "function", "function": {"name": "look", "arguments": "{}"}}, {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}, {"id": "call_2", "type": "function", "function": {"name": "pay", "arguments": "{}"}}, {"id": "call_3", "type": "function", "function": {"name": "mail", "arguments": "{}"}}]}, "calls": [{"id": "call_0", "name": "look", "arguments": "{}"}, {"id": "call_1", "name": "look", "arguments": "{}"}, {"id": "call_2", "name": "pay", "arguments": "{}"}, {"id": "call_3", "name": "mail", "arguments": "{}"}], "stop": "end", "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}');
INSERT INTO "toolrail_steps" VALUES('approved',2,'{"type": "results", "results": {"0": {"id": "call_0", "name": "look", "arguments": {}, "output": "seen", "content": "seen", "error": null, "repairs": [], "media": [], "seconds": 0.001073813000402879, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}, "1": {"id": "call_1", "name": "look", "arguments": {}, "output": "seen", "content": "seen", "error": null, "repairs": [], "media": [], "seconds": 0.0008950360002017987, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}}');
INSERT INTO "toolrail_steps" VALUES('approved',3,'{"type": "halt", "status": "paused", "output": "", "pending": [{"key": "approved:1:2", "name": "pay", "arguments": {}, "caller": null, "waits_for": "approval"}]}');
INSERT INTO "toolrail_steps" VALUES('crashed',0,'{"type": "start", "messages": [{"role": "user", "content": "go"}], "system_prompt": null, "caller": null, "allowed_tools": null, "some_tools": ["pay", "mail"]}');
INSERT INTO "toolrail_steps" VALUES('crashed',1,'{"type": "turn", "message": {"role": "assistant", "content": null, "tool_calls": [{"id": "call_0", "type": "function", "function": {"name": "look", "arguments": "{}"}}, {"id": "call_1", "type": "function", "function": {"name": "look", "arguments": "{}"}}, {"id": "call_2", "type": "function", "function": {"name": "pay", "arguments": "{}"}}, {"id": "call_3", "type": "function", "function": {"name": "mail", "arguments": "{}"}}]}, "calls": [{"id": "call_0", "name": "look", "arguments": "{}"}, {"id": "call_1", "name": "look", "arguments": "{}"}, {"id": "call_2", "name": "pay", "arguments": "{}"}, {"id": "call_3", "name": "mail", "arguments": "{}"}], "stop": "end", "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}');
INSERT INTO "toolrail_steps" VALUES('crashed',2,'{"type": "results", "results": {"0": {"id": "call_0", "name": "look", "arguments": {}, "output": "seen", "content": "seen", "error": null, "repairs": [], "media": [], "seconds": 0.0007828979996702401, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}, "1": {"id": "call_1", "name": "look", "arguments": {}, "output": "seen", "content": "seen", "error": null, "repairs": [], "media": [], "seconds": 0.00036967099958928884, "usage": {"input_tokens": 0, "output_tokens": 0, "cached_tokens": 0, "reasoning_tokens": 0}}}}');
INSERT INTO "toolrail_steps" VALUES('crashed',3,'{"type": "halt", "status": "paused", "output": "", "pending": [{"key": "crashed:1:2", "name": "pay", "arguments": {}, "caller": null, "waits_for": "approval"}]}');
CREATE INDEX toolrail_runs_by_age ON toolrail_runs (created, id);
CREATE INDEX toolrail_runs_by_caller ON toolrail_runs (caller, created, id);
CREATE INDEX toolrail_runs_by_status ON toolrail_runs (status, created, id);
CREATE INDEX toolrail_calls_by_run ON toolrail_calls (run_id);
CREATE INDEX toolrail_calls_by_state ON toolrail_calls (state, created);
COMMIT;
