// The Services tab: a sandbox's services, with their logs.
import { showOutput, terminal } from "./commands.js";
import { badge, empty, h } from "./dom.js";
import { count } from "./format.js";
import { lines, poll, request } from "./http.js";
import { action, api, example, live } from "./parts.js";

const TONES = { running: "good", starting: "warn", restarting: "bad" };

async function card({ path, signal }, name, { command }) {
  const servicePath = `${path}/services/${name}`;
  const box = terminal(`Log of ${name}`);
  let [log, offset] = ["", 0];

  const status = await live(signal, 2000, async () => {
    const service = (await api(`${path}/services`)).items.find((item) => item.name === name);
    if (!service) throw new Error(`The service ${name} was removed.`);
    const restart = action(".small", "Restart", name, () => api(`${servicePath}/restart`, { method: "POST" }).then(status.refresh));
    const crashes = service.restarts > 0 && h("span.hint", count(service.restarts, "restart"));
    const unready = service.state === "running" && !service.ready && badge("not ready", "warn");
    return h(".row.padded", h("h2", name), badge(service.state, TONES[service.state]), unready, crashes, h("code.grow.clip.muted", command), restart);
  });

  async function read() {
    for await (const line of lines(await request(`/v1/${servicePath}/logs`, { query: { wake: false, offset } }))) {
      const event = JSON.parse(line);
      if (event.data) [log, offset] = [(log + event.data).slice(-300_000), event.next_offset];
    }
    showOutput(box, log);
  }
  const tryRead = () => read().catch((error) => showOutput(box, `${log}[${error.message}]`));
  // Start once the box is on the page and can scroll. Poll only after that: concurrent reads would duplicate lines.
  setTimeout(() => tryRead().then(() => poll(signal, 2000, tryRead)));
  return h(".card", status, box);
}

export async function servicesTab(context) {
  const services = Object.entries(context.sandbox.services);
  if (services.length) return Promise.all(services.map(([name, service]) => card(context, name, service)));
  const hint = example(`sandboxd service set ${context.name} web 'npm start'`);
  return h(".card", empty("No services", h("p", "A service starts at every wake, and again after a crash."), hint));
}
