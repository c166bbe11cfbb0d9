// Serves the package's folder on localhost. Run alone, it prints the demo's address.

import { once } from "node:events";
import { createServer } from "node:http";
import { basename, dirname } from "node:path";
import { fileURLToPath } from "node:url";
import sirv from "sirv";

export const root = fileURLToPath(new URL("..", import.meta.url));

/** `files` maps further paths on the server to files anywhere. */
export async function serve(files = {}) {
  const folder = sirv(root, { dev: true });
  const server = createServer((request, response) => {
    const file = files[request.url];
    if (!file) return folder(request, response);
    request.url = `/${basename(file)}`;
    sirv(dirname(file), { dev: true })(request, response);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close().closeAllConnections() };
}

if (process.argv[1] === fileURLToPath(import.meta.url)) console.log(`${(await serve()).url}/demo/`);
