// Who is signed in. The key is kept in this origin's storage and not in a cookie, so the browser
// never sends it unasked: not for another site's links and forms, and not to another port.
//
// A page is drawn for one key. Once that is no longer the stored one, the page is wiped and loaded again.

const STORED_KEY = "tiltyard.key";

let own = localStorage.getItem(STORED_KEY);

export const session = {
  key: () => own,
  isCurrent: () => localStorage.getItem(STORED_KEY) === own,
  open(key) {
    localStorage.setItem(STORED_KEY, (own = key));
  },
  close() {
    // Another tab may have signed in meanwhile.
    if (session.isCurrent()) localStorage.removeItem(STORED_KEY);
    own = null;
  },
};

/** Wipes the page at once, since loading another takes a moment and can fail. */
export function leave(address) {
  document.body.replaceChildren();
  if (address) location.assign(address);
  else location.reload();
}

function leaveIfChanged() {
  const isWiped = document.body.childElementCount === 0;
  if (isWiped || !session.isCurrent()) leave();
  else document.body.style.display = "";
}

addEventListener("storage", leaveIfChanged);
// Back can bring a page out of the browser's cache, just as it was left.
addEventListener("pageshow", (event) => event.persisted && leaveIfChanged());
addEventListener("pagehide", () => {
  document.body.style.display = "none";
  for (const secret of document.querySelectorAll("input[type=password]")) secret.value = "";
});
