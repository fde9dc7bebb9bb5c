// Small helpers for elements and text. Users' text only ever enters the page as a text node.

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function element(tag, properties, ...children) {
  const made = document.createElement(tag);
  Object.assign(made, properties);
  made.append(...children);
  return made;
}

/**
 * @template Item, Key
 * @param {Item[]} items
 * @param {(item: Item) => Key} keyOf
 */
export function grouped(items, keyOf) {
  /** @type {Map<Key, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const group = groups.get(key);
    if (group) {
      group.push(item);
    } else {
      groups.set(key, [item]);
    }
  }
  return groups;
}

/**
 * Seven digits tell close values apart. Seconds are shown in a unit that suits them.
 * @param {Label} value
 */
export function figure(value, isSeconds = false) {
  if (typeof value === "string") {
    return value;
  }
  const steps = isSeconds && value !== 0 ? Math.min(3, Math.max(0, Math.ceil(-Math.log10(Math.abs(value)) / 3))) : 0;
  const scaled = value * 1000 ** steps;
  const digits = Number.isInteger(scaled) ? scaled : Number(scaled.toPrecision(7));
  return `${digits}${isSeconds ? [" s", " ms", " µs", " ns"][steps] : ""}`;
}

/**
 * "a, b, c and 4 more".
 * @param {string[]} names
 */
export function someOf(names, most = 5) {
  return names.slice(0, most).join(", ") + (names.length > most ? ` and ${names.length - most} more` : "");
}
