let resolutionMs: number | undefined;

/** The step in which `performance.now` moves: 5 µs to 1 ms, or more in a browser that resists fingerprinting. */
export function clockResolutionMs(): number {
  resolutionMs ??= nextTick();
  return resolutionMs;
}

function nextTick(): number {
  const start = performance.now();
  // A clock that does not move within these readings is as coarse as browsers make them.
  for (let readings = 0; readings < 100_000; readings++) {
    const elapsed = performance.now() - start;
    if (elapsed > 0) return Math.min(elapsed, 20);
  }
  return 20;
}
