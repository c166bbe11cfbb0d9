// The `GPUDevice` that the module works on.

const RAISED_LIMITS = ["maxBufferSize", "maxStorageBufferBindingSize", "maxStorageBuffersPerShaderStage"] as const;

let own: GPUDevice | undefined;

/** The page's device if it has lent one, and otherwise the one that all models share until it is lost. */
export async function openGpu(lent: GPUDevice | undefined): Promise<GPUDevice> {
  const known = lent ?? own;
  if (known) return known;
  if (!navigator.gpu) throw new Error("this browser has no WebGPU");
  const adapter = await navigator.gpu.requestAdapter({ powerPreference: "high-performance" });
  if (!adapter) throw new Error("this browser has WebGPU, but no adapter for it");
  const device = await adapter.requestDevice({
    requiredFeatures: adapter.features.has("shader-f16") ? ["shader-f16"] : [],
    requiredLimits: Object.fromEntries(RAISED_LIMITS.map((limit) => [limit, adapter.limits[limit]])),
  });
  void device.lost.then(() => (own = undefined));
  own = device;
  return device;
}

/** Makes `navigator.gpu` lead to a device, and returns the function that puts it back. */
export function standInForGpu(device: GPUDevice): () => void {
  const { features, limits } = device;
  const { vendor, architecture, description, isFallbackAdapter, subgroupMinSize, subgroupMaxSize } = device.adapterInfo;
  // wgpu names a device by its description, which most browsers leave empty.
  const info = { description: description || `${vendor} ${architecture}`, isFallbackAdapter, subgroupMinSize, subgroupMaxSize };
  const adapter = { features, limits, info, requestDevice: async () => device };
  const before = Object.getOwnPropertyDescriptor(navigator, "gpu");
  Object.defineProperty(navigator, "gpu", { configurable: true, value: { requestAdapter: async () => adapter } });
  return () => (before ? Object.defineProperty(navigator, "gpu", before) : Reflect.deleteProperty(navigator, "gpu"));
}
