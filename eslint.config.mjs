// The rules for the web console, which has no build step and no packages.

const BROWSER = `AbortController AbortSignal Blob Event EventTarget FileReader Node TextDecoderStream
  URL URLSearchParams addEventListener crypto document fetch history indexedDB localStorage location
  requestAnimationFrame setTimeout`;

const FAULTS = `no-cond-assign no-const-assign no-constant-condition no-dupe-keys
  no-duplicate-imports no-eval no-fallthrough no-implied-eval no-new-func no-script-url
  no-self-compare no-undef no-unreachable no-unsafe-optional-chaining no-var
  prefer-const use-isnan valid-typeof`;

const each = (names, value) => Object.fromEntries(names.split(/\s+/).map((name) => [name, value]));

// People's and models' text must stay text.
const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML"];

export default [
  {
    languageOptions: { globals: each(BROWSER, "readonly") },
    rules: {
      ...each(FAULTS, "error"),
      eqeqeq: ["error", "always", { null: "ignore" }],
      "no-unused-vars": ["error", { ignoreRestSiblings: true }],
      "no-restricted-properties": ["error", ...MARKUP_SINKS.map((property) => ({ property }))],
    },
  },
];
