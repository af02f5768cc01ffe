// Hunts and conversions. They are in the page already, as sections that fold.

const foldsOf = (view) => [...byId(view).querySelectorAll("details")];

function foldsView({ view, q }) {
  const words = wordsOf(q);
  for (const part of byId(view).children) {
    part.hidden = !words.every((word) => part.textContent.toLowerCase().includes(word));
  }
  const noun = view === "hunts" ? "finding" : "conversion";
  const count = foldsOf(view).filter((fold) => !fold.hidden && fold.id.startsWith(noun)).length;
  return [counted(count, noun), [...byId(view).children].every((part) => part.hidden) && nothingMatches()];
}

// The address lists the open ones. It has NONE_OPEN once the reader has closed the last.
const NONE_OPEN = "none";

function openFolds({ view, open }) {
  if (open) for (const fold of foldsOf(view)) fold.open = open.split(" ").includes(fold.id);
}

function foldsThatAreOpen(view) {
  return foldsOf(view).filter((fold) => fold.open).map((fold) => fold.id).join(" ") || NONE_OPEN;
}

// The keys work as they do in a table.
function moveAmongFolds(event) {
  const fold = event.target.closest("details");
  const step = { ArrowUp: -1, ArrowDown: 1 }[event.key];
  if (fold && event.key === "Escape") {
    fold.open = false;
    fold.firstChild.focus();
  } else if (step && event.target === fold?.firstChild) {
    event.preventDefault();
    const shown = foldsOf(event.currentTarget.id).filter((each) => !each.hidden);
    shown[shown.indexOf(fold) + step]?.firstChild.focus();
  }
}

for (const view of FOLDS) byId(view).addEventListener("keydown", moveAmongFolds);
