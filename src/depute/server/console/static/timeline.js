// Draws a task's timeline.
export function renderTimeline(container, data, { onResend } = {}) {
  container.textContent = data.state;
}
