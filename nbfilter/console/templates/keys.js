addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.altKey || event.metaKey || event.repeat) return;
  for (const control of document.querySelectorAll("[data-key]")) {
    if (control.dataset.key === event.key.toLowerCase()) control.click();
  }
});
