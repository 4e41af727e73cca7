import { invalidConfig, TensorlaneError } from "../../errors.js";
import { serveModels } from "../../server/serve.js";
import { note, paint, print } from "../display/terminal.js";
import { fired, interruption } from "../signals.js";

interface ServeFlags {
  readonly host?: string;
  readonly grpcPort?: number;
  readonly httpPort?: number;
  readonly allowHost?: readonly string[];
}

export async function serve(
  repository: string,
  { host, grpcPort, httpPort, allowHost }: ServeFlags,
): Promise<void> {
  // Node takes an empty host for every interface.
  if (host === "") throw invalidConfig("--host is empty.");
  const service = await serveModels({ repository, host, grpcPort, httpPort, allowHosts: allowHost });
  try {
    const { loaded, failed } = service.models;
    for (const { name, reason } of failed) note(`${name} did not load: ${reason}`, paint.red);
    if (loaded.length === 0) {
      throw failed.length > 0
        ? new TensorlaneError("model_failed", `No model in ${repository} could be loaded.`)
        : invalidConfig(`The model repository ${repository} is empty. It needs <model>/1/model.onnx.`);
    }
    const stop = interruption();
    const served = loaded.map(({ name, versions }) => `${name} (version ${versions.join(", ")})`);
    note(
      `Serving ${served.join(", ")}. Give --triton ${service.url ? "either address, gRPC or REST" : "this address"}:`,
    );
    print(service.address);
    if (service.url) print(service.url);
    await fired(stop);
  } finally {
    await service.close();
  }
}
