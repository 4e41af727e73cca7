import { graphOf } from "../../pipeline/graph.js";
import { drawMermaid, drawText } from "../../plan/drawing.js";
import { plan } from "../../plan/plan.js";
import { readConfig } from "../config.js";
import { print } from "../display/terminal.js";
import { findPipeline } from "../find-pipeline.js";

interface PlanFlags {
  readonly config?: string;
  readonly json?: boolean;
  readonly mermaid?: boolean;
  readonly fuse: boolean;
}

export async function showPlan(name: string, { config, json, mermaid, fuse }: PlanFlags): Promise<void> {
  const pipeline = await findPipeline(name, await readConfig(config));
  const compiled = plan(pipeline, { fuse });
  const draw = mermaid ? drawMermaid : drawText;
  print(json ? JSON.stringify(compiled) : draw(graphOf(pipeline), compiled));
}
