// Files that the user chooses. The platform reads them, so they go to it as they are.

import { post } from "./api.js";
import { h } from "./dom.js";
import { problem } from "./forms.js";
import { button } from "./parts.js";

const CARD_MAX_MIB = 12;

export function fileButton(text, onfile, more) {
  const onchange = () => {
    if (picker.files.length) onfile(picker.files[0]);
    // So that the same file can be chosen again, once it is mended.
    picker.value = "";
  };
  const picker = h("input", { type: "file", hidden: true, onchange });
  return [button(text, () => picker.click(), more), picker];
}

/** `name` is the field that it is for. */
export function inBase64(name, file, maxMib) {
  if (file.size === 0) throw problem(name, `${file.name} is empty; choose another`);
  if (file.size > maxMib * 2 ** 20)
    throw problem(name, `${file.name} has more than ${maxMib} MiB; choose a smaller file`);
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.slice(reader.result.lastIndexOf(",") + 1));
    reader.onerror = () => reject(problem(name, `${file.name} cannot be read; choose it again`));
    reader.readAsDataURL(file);
  });
}

/** A PNG or JSON, as a card that is small enough to keep and to send with every turn. */
export const readCard = async (file) =>
  post("/cards", { card: await inBase64("card", file, CARD_MAX_MIB) });
