// Filters live in the address, after the page's name, so that they outlast a reload and can be sent on.

export const params = () => new URLSearchParams(location.hash.split(/\?(.*)/)[1]);

// address gives the page's own, with some parameters changed. An empty one is left out.
export function address(changes) {
  const all = params();
  for (const [name, value] of Object.entries(changes)) {
    if (value) all.set(name, value);
    else all.delete(name);
  }
  return location.hash.split("?")[0] + (all.size ? "?" + all : "");
}

// bind keeps controls, by the name of their parameter, in the address. The function that it returns fills them from it.
export function bind(controls, changed) {
  for (const [name, control] of Object.entries(controls)) {
    control[control.options ? "onchange" : "oninput"] = () => {
      history.replaceState(null, "", address({ [name]: control.value }));
      changed();
    };
  }
  return () => {
    for (const [name, control] of Object.entries(controls)) {
      const value = params().get(name) ?? "";
      if (control.options && ![...control.options].some((o) => o.value === value)) control.append(new Option(value, value));
      control.value = value;
    }
  };
}
