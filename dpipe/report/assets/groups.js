// Colours the picture of the groups by the part that the reader chooses.

function showGroups() {
  select(byId("group-part"), choices.groupPart ?? byId("group-part").dataset.first);
  const shown = byId("group-part").selectedIndex;
  for (const block of byId("icicle").querySelectorAll("rect")) {
    block.setAttribute("class", block.dataset.styles.split(" ")[shown]);
  }
  document.querySelectorAll("#groups .legend").forEach((legend, index) => {
    legend.hidden = index !== shown;
  });
}

byId("group-part").addEventListener("change", (event) => {
  remember({ groupPart: event.target.value });
  showGroups();
});
showNowAndOnReturn(showGroups);
