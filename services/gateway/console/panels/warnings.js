// The platform gives its warnings once, in its answer. They are kept for the page of what was started.

import { h } from "../dom.js";
import { refreshPage } from "../live.js";
import { button, warnings } from "../parts.js";
import { kept } from "../work.js";

const about = (id) => kept(`warnings.${id}`);

export function keepWarnings(id, all) {
  if (all.length) about(id).save({ all });
}

export function keptWarnings(id) {
  function dismiss() {
    about(id).discard();
    refreshPage();
  }
  return warnings(about(id).value.all, h("div", button("Dismiss", dismiss)));
}
