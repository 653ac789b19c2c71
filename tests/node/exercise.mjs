// Has the official TypeScript client use everything that needs translating, against the server in tests/fixture.
// Usage: node exercise.mjs URL legacy|auto. Prints what it saw, as exerciseReport in the Go tests reads it.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode] = process.argv.slice(2);
const changed = Promise.withResolvers();
const client = new Client({ name: "mcpgate-tests", version: "1" }, {
  versionNegotiation: { mode },
  capabilities: { elicitation: { form: {} } },
  listChanged: { tools: { autoRefresh: false, debounceMs: 0, onChanged: () => changed.resolve(true) } },
});
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
await client.connect(new StreamableHTTPClientTransport(new URL(url)));

const call = async (name, text, options) => (await client.callTool({ name, arguments: { text } }, options)).content[0].text;
const pause = () => new Promise((resolve) => setTimeout(resolve, 25));
const report = { version: client.getNegotiatedProtocolVersion(), tools: [] };

let cursor;
do {
  const page = await client.listTools(cursor ? { cursor } : undefined);
  report.tools.push(...page.tools.map((tool) => tool.name));
  cursor = page.nextCursor;
} while (cursor);
report.echo = await call("echo", "hello");
report.answer = await call("ask", "who?");

const abort = new AbortController();
const onprogress = (progress) => {
  report.progress = progress.message;
  abort.abort();
};
await call("wait", "working", { signal: abort.signal, onprogress }).catch(() => {});
while ((report.waits = await call("waits", "")).endsWith(" 0 cancelled")) await pause();

// A legacy client opens its stream without waiting for it, so the first change may come too early.
do await call("add_tool", "");
while (!(report.heardOfChange = await Promise.race([changed.promise, pause().then(() => false)])));

await client.close();
console.log(JSON.stringify(report));
