// Shows an image from a sandbox. Only its pixels reach the page: the browser decodes the bytes, and a canvas shows the result.
import { h } from "./dom.js";
import { bytes } from "./format.js";
import { readAtMost, request } from "./http.js";

const MAX_BYTES = 20e6;
const MAX_SIDE = 4096; // pixels of the canvas; a larger image is scaled down

/** Tells from its name whether a file is a PNG, JPEG, GIF or WebP image. SVG is left out, because it can hold scripts. */
export const isPicture = (path) => /\.(png|jpe?g|gif|webp)$/i.test(path);

async function decode(blob) {
  try {
    return await createImageBitmap(blob);
  } catch {
    throw new Error("It is damaged, or is not a PNG, JPEG, GIF or WebP file.");
  }
}

/** Resolves to an element that shows the image at `url`, or to a hint that says why it cannot be shown. It never rejects. */
export async function picture(url, alt) {
  try {
    const blob = await readAtMost(await request(url), MAX_BYTES);
    if (!blob) throw new Error(`It is larger than ${bytes(MAX_BYTES)}.`);
    const bitmap = await decode(blob);
    const scale = Math.min(1, MAX_SIDE / Math.max(bitmap.width, bitmap.height));
    const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.ceil(side * scale));
    const canvas = h("canvas.picture", { width, height, role: "img", "aria-label": alt, title: `${bitmap.width} × ${bitmap.height} pixels` });
    canvas.getContext("2d").drawImage(bitmap, 0, 0, width, height);
    bitmap.close();
    return canvas;
  } catch (error) {
    return h("p.hint", `This image cannot be shown. ${error.message}`);
  }
}
