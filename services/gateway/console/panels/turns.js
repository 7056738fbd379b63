// The turns of a conversation.

import { h } from "../dom.js";
import { markdown } from "../markdown.js";

export const USER = "user";

export const spoken = (text) =>
  text.trim() ? h("div.said", markdown(text)) : h("div.said.muted", h("p", "(an empty reply)"));

/** What a person typed is shown as they typed it. */
export const bubble = ({ sender, message }, ...more) =>
  sender === USER
    ? h("div.turn.own", h("small.muted", "You"), h("div.said", h("p", message)), more)
    : h("div.turn", h("small.muted", sender), spoken(message), more);
