for (const select of document.querySelectorAll("[data-submit]")) {
  select.addEventListener("change", () => select.form.requestSubmit());
}

// Filters that are not set stay out of the URL.
document.querySelector("form[action]")?.addEventListener("formdata", ({ formData }) => {
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
});

for (const button of document.querySelectorAll("[data-copy]")) {
  button.addEventListener("click", async () => {
    const code = button.previousElementSibling;
    getSelection().selectAllChildren(code);
    // Browsers offer the clipboard only to HTTPS and loopback.
    await navigator.clipboard?.writeText(code.textContent);
    button.textContent = navigator.clipboard ? "Copied" : "Selected";
  });
}

for (const form of document.querySelectorAll("[data-patch]")) {
  const loaded = new FormData(form);
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    // Only what was edited is sent, so that a colleague's change to another field stays.
    const change = {};
    for (const [name, value] of new FormData(form)) {
      if (value === loaded.get(name)) continue;
      change[name] = value ? (name === "duplicate_of" ? Number(value) : value) : null;
    }
    const alert = form.querySelector("[role=alert]");
    try {
      const response = await fetch(location.origin + form.dataset.patch, {
        method: "PATCH",
        headers: { "Content-Type": "application/json" },
        body: JSON.stringify(change),
      });
      if (response.ok) location.reload();
      else alert.textContent = (await response.json()).detail;
    } catch {
      alert.textContent = "Not saved: the server did not take the request.";
    }
  });
}
