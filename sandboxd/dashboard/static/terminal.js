// The Terminal tab: a shell in the sandbox. It connects only on request, because that wakes the sandbox.
import { badge, button, fill, h } from "./dom.js";
import { api } from "./parts.js";

const TERMINAL_ID = "console";
const MAX_BACKLOG = 1 << 20; // bytes of output that wait to be drawn
const SKIPPED = "\r\n[Some output was skipped.]\r\n";

/** Loads xterm.js in a frame inside `box`, and resolves to its Terminal. */
async function loadScreen(box) {
  const frame = h("iframe.screen", { src: "/static/screen.html", title: "Terminal" });
  await new Promise((resolve) => {
    frame.addEventListener("load", resolve);
    fill(box, frame).hidden = false;
  });
  if (frame.contentDocument && frame.contentWindow.terminal) return frame.contentWindow.terminal;
  box.hidden = true;
  throw new Error("The terminal could not be loaded. Is the server running?");
}

/**
 * Returns a function that writes to the screen, and then calls its optional `drawn`.
 * A WebSocket cannot slow its sender down, so under a flood the oldest output is dropped. That keeps Ctrl+C quick.
 */
function writer(screen) {
  const queue = [];
  let [backlog, isWriting, skipped] = [0, false, false];

  function flush() {
    isWriting = queue.length > 0;
    if (!isWriting) return;
    if (skipped) screen.write(SKIPPED);
    for (const [data, drawn] of queue.splice(0)) screen.write(data, drawn);
    [backlog, skipped] = [0, false];
    screen.write("", flush);
  }
  return (data, drawn) => {
    queue.push([data, drawn]);
    backlog += data.length;
    for (; backlog > MAX_BACKLOG && queue.length > 1; skipped = true) backlog -= queue.shift()[0].length;
    if (!isWriting) flush();
  };
}

/** Connects the screen to a terminal's WebSocket. `onEnd` is called once, with the reason. Returns a function that disconnects. */
function attach(screen, route, { created }, onOpen, onEnd) {
  const socket = new WebSocket(`${location.origin.replace("http", "ws")}/v1/${route}/attach`);
  socket.binaryType = "arraybuffer";
  const write = writer(screen);
  const send = (message) => socket.readyState === WebSocket.OPEN && socket.send(message);
  const sendSize = () => send(JSON.stringify({ type: "resize", cols: screen.cols, rows: screen.rows }));

  // A running shell first sends its earlier output. The screen must not answer the queries in that output a second time.
  let [expectsReplay, isReplaying] = [!created, false];
  const listeners = [
    screen.onData((text) => isReplaying || send(new TextEncoder().encode(text))),
    screen.onBinary((text) => send(Uint8Array.from(text, (character) => character.charCodeAt(0)))),
    screen.onResize(sendSize),
  ];
  function end(reason) {
    socket.onopen = socket.onmessage = socket.onclose = null;
    socket.close();
    for (const listener of listeners) listener.dispose();
    onEnd(reason);
  }

  socket.onopen = () => (sendSize(), onOpen());
  socket.onclose = () => end({ tone: "bad", state: "disconnected", text: "The link to the terminal broke. Connect again to go on." });
  socket.onmessage = ({ data }) => {
    if (typeof data !== "string") {
      if (!data.byteLength) return;
      if (!expectsReplay) return write(new Uint8Array(data));
      [expectsReplay, isReplaying] = [false, true];
      return write(new Uint8Array(data), () => (isReplaying = false));
    }
    const message = JSON.parse(data);
    if (message.type === "skipped" && !expectsReplay) write(SKIPPED);
    if (message.type === "exit") end({ state: "ended", text: `The shell has ended with exit code ${message.exit_code}.` });
    if (message.type === "error") end({ tone: "bad", state: "disconnected", text: message.detail });
  };
  return () => end({ state: "disconnected", text: "The shell goes on until the sandbox stops." });
}

export function terminalTab({ path, signal }) {
  const route = `${path}/terminals/${TERMINAL_ID}`;
  const [status, box] = [h(".row.title", { role: "status" }), h(".card", { hidden: true })];
  const toggle = button(".primary", "Connect", () => (disconnect ? disconnect() : connect()));
  let disconnect;

  function show({ tone, state, text }) {
    fill(status, badge(state, tone), h(tone === "bad" ? "span.title.bad" : "span.title.hint", text));
    fill(toggle, disconnect ? "Disconnect" : "Connect").classList.toggle("primary", !disconnect);
  }

  async function connect() {
    show({ tone: "warn", state: "connecting", text: "" });
    try {
      const screen = await loadScreen(box);
      const info = await api(route, { method: "PUT", body: { cols: screen.cols, rows: screen.rows } });
      if (signal.aborted) return;
      const onOpen = () => {
        show({ tone: "good", state: "connected", text: "The sandbox stays awake while you are connected. Shift+Tab leaves the terminal." });
        screen.focus();
      };
      disconnect = attach(screen, route, info, onOpen, (reason) => {
        disconnect = null;
        show(reason);
        if (box.contains(document.activeElement)) toggle.focus();
      });
    } catch (error) {
      box.hidden = true;
      show({ tone: "bad", state: "not connected", text: error.message });
    }
  }

  signal.addEventListener("abort", () => disconnect?.());
  show({ state: "not connected", text: "Connecting wakes the sandbox, and opens a shell in it." });
  return [h(".row", status, toggle), box];
}
