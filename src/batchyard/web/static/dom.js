// Describes a page as data, and changes the document only where it differs. So focus, scroll and selection
// survive each update. Strings only ever become text nodes.
const SVG = "http://www.w3.org/2000/svg";
const SVG_TAGS = new Set(["svg", "path"]);
const described = new WeakMap();

/**
 * h("a.button", {href}, "text"). Apart from attributes, the properties are:
 * `key`, an identity among siblings; `style`, an object; `on...` handlers; and `around(element, update)`.
 */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const props = rest[0]?.constructor === Object && !("tag" in rest[0]) ? rest.shift() : {};
  const className = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, props: { ...props, class: className }, children: rest };
}

export function patch(parent, children) {
  const existing = new Map([...parent.childNodes].map((node) => [described.get(node)?.key ?? node, node]));
  const wanted = flatten(children, "");
  const keys = new Set(wanted.map(([key]) => key));
  // Removing first lets the rest stay where they are: a node that is moved loses the focus.
  for (const [key, node] of existing) if (!keys.has(key)) node.remove();
  let next = parent.firstChild;
  for (const [key, child] of wanted) {
    const node = existing.get(key) ?? create(child);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
    update(node, key, child);
  }
}

/** A child without a key is known by its place, which absent siblings keep for it. */
function flatten(children, path) {
  return children.flatMap((child, index) => {
    if (Array.isArray(child)) return flatten(child, `${path}${index}.`);
    if (child == null || child === false || child === "") return [];
    const own = child.props?.key;
    return [[`${child.tag} ${path}${own == null ? index : `#${own}`}`, child]];
  });
}

function create({ tag }) {
  if (!tag) return document.createTextNode("");
  return SVG_TAGS.has(tag) ? document.createElementNS(SVG, tag) : document.createElement(tag);
}

function update(node, key, child) {
  const before = described.get(node)?.props ?? {};
  described.set(node, { key, props: child.props });
  if (!child.tag) {
    if (node.data !== String(child)) node.data = child;
    return;
  }
  for (const name in { ...before, ...child.props }) {
    if (before[name] !== child.props[name]) set(node, name, child.props[name], before[name]);
  }
  const fill = () => patch(node, child.children);
  if (child.props.around) child.props.around(node, fill);
  else fill();
}

function set(element, name, value, before) {
  if (name === "key" || name === "around") return;
  if (name === "style") {
    for (const part in { ...before, ...value }) {
      if (before?.[part] !== value?.[part]) element.style.setProperty(part, value?.[part] ?? "");
    }
  } else if (name.startsWith("on")) {
    element[name] = value;
  } else if (name === "value") {
    if (element !== document.activeElement) element.value = value ?? "";
  } else if (value == null || value === false) {
    element.removeAttribute(name);
  } else {
    element.setAttribute(name, value === true ? "" : value);
  }
}
