// Sorts and filters a layer's cards. Only a page of them is laid out at a time, and the choice
// stands in the address, so that it can be linked to.
const PAGE = 240;
const [form, grid, more] = ["controls", "grid", "more"].map((id) => document.getElementById(id));
const cards = [...grid.children].map((element) => ({
  element,
  words: `${element.textContent} ${element.dataset.favours}`.toLowerCase(),
}));
let limit = PAGE;

function matches(card, word) {
  return /^\d+$/.test(word) ? card.words.split(/\s+/).includes(word) : card.words.includes(word);
}

function show() {
  const key = form.sort.value;
  const words = form.filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  const sign = (key === "unit") === form.reverse.checked ? -1 : 1;
  const found = cards
    .filter((card) => words.every((word) => matches(card, word)))
    .map(({ element }) => ({ element, rank: sign * element.dataset[key] }))
    .sort((a, b) => isNaN(a.rank) - isNaN(b.rank) || a.rank - b.rank || 0);
  const shown = found.slice(0, limit).map(({ element }) => element);
  for (const element of shown) {
    element.hidden = false;
    // Browsers load even lazy pictures at once when a page comes from disk.
    element.firstChild.src ||= element.firstChild.dataset.src;
    element.dataset.shown = key === "unit" ? "" : (element.dataset[key] ?? "-");
  }
  grid.replaceChildren(...shown);
  more.hidden = found.length <= limit;
  form.count.value = `${found.length} of ${cards.length} units`;
}

function followAddress() {
  const asked = new URLSearchParams(location.hash.slice(1));
  form.sort.value = asked.get("sort");
  form.sort.value ||= "unit";
  form.filter.value = asked.get("filter") ?? "";
  form.reverse.checked = asked.has("reverse");
  limit = PAGE;
  show();
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = () => location.replace(`#${new URLSearchParams(new FormData(form))}`);
more.onclick = () => {
  limit += PAGE;
  show();
};
onhashchange = followAddress;
followAddress();
