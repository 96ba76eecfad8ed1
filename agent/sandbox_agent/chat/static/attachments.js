// The files that go with the next message: picked, pasted or dropped.
import { button, fill, h, toast } from "./dom.js";

const MAX_FILES = 20;
const MAX_BYTES = 22 << 20; // in base64 they must fit into the server's 32 MiB

/** Resolves to a message's part for a file. */
export function toPart(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ type: "file", filename: file.name, mediaType: file.type, url: reader.result });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read. If it is a folder, put it in an archive.`));
    reader.readAsDataURL(file);
  });
}

export class Attachments {
  #items = [];
  #picker = h("input", { type: "file", multiple: true, hidden: true, onchange: () => this.#pick() });
  element = h(".row.attached");
  control = h("span", this.#picker, button(".quiet", "Attach", () => this.#picker.click()));

  /** Takes the files that are pasted or dropped anywhere on the page, until `signal` aborts. */
  constructor(signal) {
    const take = (event) => {
      const { files, types } = event.clipboardData ?? event.dataTransfer;
      const isCopiedText = event.clipboardData && types.includes("text/html") && types.includes("text/plain"); // office programs add a picture of it
      if (!types.includes("Files") || isCopiedText) return;
      event.preventDefault();
      this.#add([...files]);
    };
    for (const type of ["paste", "drop", "dragover"]) document.addEventListener(type, take, { signal });
  }

  get items() {
    return this.#items;
  }

  set items(items) {
    this.#items = items;
    const remove = (item) => button(".small", `${item.name} ×`, () => (this.items = this.#items.filter((other) => other !== item)));
    fill(this.element, items.map((item) => Object.assign(remove(item), { ariaLabel: `Remove ${item.name}` })));
  }

  #pick() {
    this.#add([...this.#picker.files]);
    this.#picker.value = "";
  }

  #add(files) {
    for (const file of files) {
      if (this.#items.length === MAX_FILES) return toast(`A message may have ${MAX_FILES} files. Put more in an archive.`, "bad");
      const total = this.#items.reduce((sum, item) => sum + item.size, file.size);
      if (total > MAX_BYTES) toast(`${file.name} is not attached: a message's files may have ${MAX_BYTES >> 20} MiB together.`, "bad");
      else this.items = [...this.#items, file];
    }
  }
}
