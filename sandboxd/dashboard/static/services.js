// A sandbox's services, with their logs.
import { showOutput, terminal } from "./commands.js";
import { badge, empty, h } from "./dom.js";
import { count } from "./format.js";
import { lines, poll, request } from "./http.js";
import { action, api, example, live } from "./parts.js";

const TONES = { running: "good", starting: "warn", restarting: "bad" };

async function card({ path, signal }, name, { command }) {
  const own = `${path}/services/${name}`;
  const box = terminal(`Log of ${name}`);
  let [log, offset] = ["", 0];

  const status = await live(signal, 2000, async () => {
    const service = (await api(`${path}/services`)).items.find((each) => each.name === name);
    if (!service) throw new Error(`The service ${name} was removed.`);
    const restart = action(".small", "Restart", name, () => api(`${own}/restart`, { method: "POST" }).then(status.refresh));
    const crashes = service.restarts > 0 && h("span.hint", count(service.restarts, "restart"));
    return h(".row.padded", h("h2", name), badge(service.state, TONES[service.state]), crashes, h("code.grow.clip.muted", command), restart);
  });

  async function read() {
    for await (const line of lines(await request(`/v1/${own}/logs`, { query: { wake: false, offset } }))) {
      const event = JSON.parse(line);
      if (event.data) [log, offset] = [(log + event.data).slice(-300_000), event.next_offset];
    }
    showOutput(box, log);
  }
  const quietly = () => read().catch((error) => showOutput(box, `${log}[${error.message}]`));
  // Once it is on the page, and so can scroll to its end. Two reads at once would show the same lines twice.
  setTimeout(() => quietly().then(() => poll(signal, 2000, quietly)));
  return h(".card", status, box);
}

export async function servicesTab(context) {
  const services = Object.entries(context.sandbox.services);
  if (services.length) return Promise.all(services.map(([name, service]) => card(context, name, service)));
  const how = example(`sandboxd update ${context.name} --service 'web=npm start'`);
  return h(".card", empty("No services", h("p", "A service starts at every wake, and again after a crash."), how));
}
