// Shows an app that runs in the sandbox, beside the chat. It has an origin of its own, so it cannot reach this page.
import { button, externalLink, h } from "./dom.js";

const ALLOWED = "allow-scripts allow-same-origin allow-forms allow-modals allow-popups allow-downloads";

export const closePreview = () => document.querySelector(".preview")?.remove();

function openPreview({ port, link }) {
  closePreview();
  const frame = h("iframe", { src: link, title: `The app on port ${port}`, sandbox: ALLOWED, referrerpolicy: "no-referrer" });
  const reload = button(".quiet.small", "Reload", () => (frame.src = link));
  const header = h("header.row", h("h2.clip.grow", `Port ${port}`), externalLink(link, "New tab"), reload, button(".quiet.small", "Close", closePreview));
  document.body.append(h("section.preview", { "aria-label": "Preview" }, header, frame));
}

export const previewCard = (preview) => h(".card.row.app", h("span.grow", `An app on port ${preview.port}`), button(".small", "Open", () => openPreview(preview)));
