// The tests need a daemon, whose sandboxes they may create. tests/typescript/test_client.py provides both.

import net from "node:net";

import { Client } from "../dist/index.js";

export const { SANDBOXD_URL, TEST_SANDBOX, TEST_BUSYBOX } = process.env;
export const client = new Client();

export const newBox = (suffix, settings) =>
  client.sandbox(`${TEST_SANDBOX}-${suffix}`, { image: TEST_BUSYBOX, ...settings });
export const text = (bytes) => new TextDecoder().decode(bytes);

export async function all(items) {
  const found = [];
  for await (const item of items) found.push(item);
  return found;
}

/** A proxy to the daemon. It breaks off the first reply that has `cutAt`, and the next `refusals` requests. */
export async function faultyProxy(t) {
  const target = new URL(SANDBOXD_URL);
  const proxy = { cutAt: null, cuts: 0, refusals: 0 };
  const sockets = new Set();
  const server = net.createServer((near) => {
    const far = net.connect(target.port, target.hostname);
    for (const socket of [near, far]) {
      sockets.add(socket.on("error", () => {}).on("close", () => [near, far].forEach((each) => each.destroy())));
    }
    near.on("data", (data) => (proxy.refusals-- > 0 ? near.destroy() : far.write(data)));
    far.on("data", (data) => {
      if (!(proxy.cutAt && data.includes(proxy.cutAt))) return near.write(data);
      Object.assign(proxy, { cutAt: null, cuts: proxy.cuts + 1 });
      near.destroy();
    });
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  t.after(() => [server.close(), sockets.forEach((socket) => socket.destroy())]);
  return Object.assign(proxy, { url: `http://127.0.0.1:${server.address().port}` });
}
