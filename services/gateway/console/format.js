// Numbers and times in words. What has not been measured is a dash, never 0.

const NONE = "–";
const orNone =
  (format) =>
  (value, ...more) =>
    value == null ? NONE : format(value, ...more);

export const count = orNone((value) => Math.round(value).toLocaleString());
export const rating = orNone((value) => value.toFixed(0));
/** Only the anchor's ends are equal. Its rating is given, so it has no interval. */
export const range = ({ low, high }) =>
  low === high ? "the anchor" : `${rating(low)} to ${rating(high)}`;
export const decimal = orNone((value, digits = 2) => value.toFixed(digits));
export const percent = orNone((value, digits = 0) => `${(value * 100).toFixed(digits)}%`);
export const plural = (number, one, many = `${one}s`) =>
  `${count(number)} ${number === 1 ? one : many}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export const seconds = orNone((value) => {
  if (value < 1) return `${Math.round(value * 1000)} ms`;
  if (value < 60) return `${value.toFixed(value < 10 ? 2 : 1)} s`;
  const minutes = Math.floor(value / 60);
  if (minutes < 60) return `${minutes} min ${Math.floor(value % 60)} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
});

export const bytes = orNone((value) => {
  const power = Math.min(4, Math.floor(Math.log10(Math.max(value, 1)) / 3));
  return `${(value / 1000 ** power).toFixed(power ? 1 : 0)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
});

/** As models are named: 135M, or 1.7B. */
export const parameters = orNone(new Intl.NumberFormat("en", { notation: "compact" }).format);

export const clock = (time) => new Date(time).toLocaleTimeString([], { hourCycle: "h23" });

export const moment = orNone((time) =>
  new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
);

/** A sentence on what truncation dropped from a prompt, or nothing. */
export function leftOut(dropped) {
  const cuts = [
    [dropped?.memory_chars, "character", "of the persona"],
    [dropped?.prompt_chars, "character", "of the example prompt"],
    [dropped?.whole_turns, "turn", "of the chat"],
    [dropped?.cut_turn_chars, "character", "of the oldest turn"],
  ].flatMap(([number, unit, part]) => (number ? `${plural(number, unit)} ${part}` : []));
  return cuts.length ? `Left out: ${cuts.join(", ")}.` : "";
}

/** A sentence for each end at which a reply lost something. */
export const cuts = (dropped, hitLimit) =>
  [leftOut(dropped), hitLimit && "The reply was cut off at its token limit."].filter(Boolean);

export const thumbs = (up, down) => (up + down > 0 ? `${count(up)} up, ${count(down)} down` : NONE);
