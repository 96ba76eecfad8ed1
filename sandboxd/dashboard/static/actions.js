// The buttons and dialogs that create, pause, stop, fork and delete a sandbox. `done` is called after a change.
import { openDialog, field, h, toast } from "./dom.js";
import { action, api, checkName, go } from "./parts.js";

const NAME_RULE = "Letters, digits and . _ - @";

export function create(snapshot) {
  const image = field("Image", { name: "image", placeholder: "The default image" });
  openDialog({
    title: snapshot ? "New sandbox from this snapshot" : "New sandbox",
    body: [field("Name", { name: "name", required: true }, NAME_RULE), !snapshot && image],
    verb: "Create",
    async submit(form) {
      const name = checkName(form.name);
      const body = snapshot ? { from_snapshot: snapshot } : { image: form.image.trim() || null };
      const created = await api(`sandboxes/${name}`, { method: "PUT", body, headers: { "if-none-match": "*" } });
      go(`sandboxes/${created.name}`);
    },
  });
}

export function sandboxActions(sandbox, spec, done) {
  const { name } = sandbox;
  const path = `sandboxes/${name}`;

  async function pause() {
    await api(`${path}/pause`, { method: "POST" });
    await done(false);
  }
  async function stop() {
    await api(`${path}/stop`, { method: "POST" });
    await done(!sandbox.persistent);
  }
  const stopAndDelete = () =>
    openDialog({
      title: `Stop ${name}?`,
      body: h("p", "It is not persistent, so stopping deletes it with its files."),
      verb: "Stop and delete",
      danger: true,
      submit: stop,
    });
  const fork = () =>
    openDialog({
      title: `Fork ${name}`,
      body: [
        h("p.muted", "The fork gets its present files and settings, but no secrets."),
        field("Name of the fork", { name: "name", required: true }, NAME_RULE),
      ],
      verb: "Fork",
      async submit(form) {
        go(`sandboxes/${(await api(`${path}/fork`, { method: "POST", body: { name: checkName(form.name) } })).name}`);
      },
    });
  const remove = () =>
    openDialog({
      title: `Delete ${name}?`,
      body: [
        h("p", "Its files and its snapshots go for good, except the snapshots that have a label."),
        h("label", h("input", { type: "checkbox", name: "purge" }), "Delete the labelled ones too"),
      ],
      verb: "Delete",
      danger: true,
      async submit(form) {
        await api(path, { method: "DELETE", query: { purge: "purge" in form } });
        toast(`Deleted ${name}.`);
        await done(true);
      },
    });
  return h(
    ".row",
    { "data-sandbox": sandbox.id },
    sandbox.state === "running" && !sandbox.paused && action(spec, "Pause", name, pause),
    sandbox.state !== "stopped" && action(spec, "Stop", name, sandbox.persistent ? stop : stopAndDelete),
    action(spec, "Fork", name, fork),
    action(`${spec}.danger`, "Delete", name, remove),
  );
}
