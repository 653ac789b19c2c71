// Connects the official TypeScript client with a root of its own, and tells the server that its roots have changed.
// Usage: node offer-roots.mjs URL legacy|auto KEY DIRECTORY. Prints the directories that server-filesystem then allows.
import { pathToFileURL } from "node:url";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";

const [url, mode, key, directory] = process.argv.slice(2);
const client = new Client({ name: "mcpgate-tests", version: "1" }, {
  versionNegotiation: { mode },
  capabilities: { roots: { listChanged: true } },
});
let asked = false;
client.setRequestHandler("roots/list", () => {
  asked = true;
  return { roots: [{ uri: pathToFileURL(directory).href }] };
});
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers: { Authorization: `Bearer ${key}` } } }));

// The server takes over roots in the background, so it gets several chances, and all that it needs once it has asked.
let allowed = "";
for (let round = 0; (round < 10 || asked) && !allowed.includes(directory); round++) {
  if (mode === "legacy") await client.sendRootsListChanged();
  allowed = (await client.callTool({ name: "list_allowed_directories", arguments: {} })).content[0].text;
  await new Promise((resolve) => setTimeout(resolve, 20));
}
await client.close();
console.log(allowed);
