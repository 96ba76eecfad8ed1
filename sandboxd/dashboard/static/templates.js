// The views that list templates and show one. Only the daemon's own token can make or delete a template.
import { badge, button, empty, field, h, openDialog, toast } from "./dom.js";
import { ago, bytes, moment } from "./format.js";
import { action, api, checkName, facts, go, grant, heading, link, nullIf, paged, table } from "./parts.js";

async function make() {
  const { items } = await api("sandboxes", { query: { sort: "last_used", limit: 100 } });
  openDialog({
    title: "New template",
    body: [
      h("p.muted", "The template gets a sandbox's present files and settings, but not the values of its secrets."),
      field("From the sandbox", { name: "sandbox", required: true, list: "sandboxes" }),
      h("datalist", { id: "sandboxes" }, items.map((item) => h("option", { value: item.name }))),
      field("Name of the template", { name: "name", required: true }),
      h("label", h("input", { type: "checkbox", name: "replace" }), "Replace a template that has this name"),
    ],
    verb: "Create",
    async submit(form) {
      const [sandbox, name] = [checkName(form.sandbox), checkName(form.name)];
      const path = `templates/${name}`;
      if (!("replace" in form) && (await nullIf("template_not_found", api(path)))) throw new Error(`There is a template named ${name} already.`);
      await api(path, { method: "PUT", body: { sandbox } });
      go(path);
    },
  });
}

function templateActions({ name, created_at: createdAt }, spec, deleted) {
  const use = () =>
    openDialog({
      title: `New sandbox from ${name}`,
      body: field("Name", { name: "name", required: true }, "Letters, digits and . _ - @"),
      verb: "Create",
      async submit(form) {
        const path = `sandboxes/${checkName(form.name)}`;
        const { notices } = await api(path, { method: "PUT", body: { template: name }, headers: { "if-none-match": "*" } });
        for (const notice of notices) toast(notice, "warn");
        go(path);
      },
    });
  const remove = () =>
    openDialog({
      title: `Delete the template ${name}?`,
      body: h("p", "The sandboxes that were made from it keep all their files."),
      verb: "Delete",
      danger: true,
      async submit() {
        await api(`templates/${name}`, { method: "DELETE" });
        toast(`Deleted ${name}.`);
        await deleted();
      },
    });
  const canDelete = grant.operator && createdAt; // a built-in template has no time of creation
  return h(".row", action(spec, "New sandbox", `from ${name}`, use), canDelete && action(`${spec}.danger`, "Delete", name, remove));
}

export async function templatesView({ signal }) {
  const row = (template) => [
    link(`templates/${template.name}`, {}, template.name),
    h("code.clip.image", { title: template.image }, template.image),
    bytes(template.size_bytes),
    ago(template.created_at),
    templateActions(template, ".quiet.small", () => list.refresh()),
  ];
  const render = (templates) =>
    templates.length
      ? table(["Name.wide", "Image.optional", "Size.figure", "Made", ".optional"], templates.map(row))
      : h(".card", empty("No templates yet", h("p", "A template holds files and settings that new sandboxes begin with.")));
  const list = await paged(signal, 5000, (cursor) => api("templates", { query: { cursor, limit: 50 } }), render);
  return [heading("Templates", null, grant.operator && button(".primary", "New template", make)), list];
}

export async function templateView({ id: name }) {
  const template = await api(`templates/${name}`);
  const settings = Object.entries(template.settings).map(([key, value]) => [h("code", key), h("pre", JSON.stringify(value, null, 2))]);
  return [
    heading(`Template ${name}`, !template.created_at && badge("built in"), templateActions(template, "", () => go("templates"))),
    facts({
      Made: template.created_at ? moment(template.created_at) : "–",
      "Size beyond its image": bytes(template.size_bytes),
      Cached: template.cached ? "Yes" : "Not yet",
      Image: h("code.clip", { title: template.image }, template.image),
    }),
    settings.length ? table(["Setting", "Value.wide"], settings) : h("p.muted", "Its sandboxes get the default settings."),
  ];
}
