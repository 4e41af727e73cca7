/** Draws a plan's stages and nodes, as graph-layout.ts places them. */
import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { NodeDescription, PlanDescription } from "../src/plan/description.js";
import {
  allNodes,
  type Box,
  captionOf,
  type Drawing,
  drawPlan,
  type NodeBox,
  nameOf,
  type Size,
  type StageBox,
} from "./graph-layout.js";
import { Icon, type IconName } from "./ui/icon.js";
import { STATES, type State } from "./ui/states.js";

/** A wider graph scrolls, since its text would be too small to read. */
const SMALLEST_ZOOM = 0.8;
const LARGEST_UNFOLDED = 6;

const ICONS: Readonly<Record<NodeDescription["kind"], IconName>> = {
  step: "code",
  guard: "guard",
  infer: "models",
  stream: "models",
  map: "repeat",
  when: "branch",
  split: "branch",
  fallback: "branch",
  call: "pipelines",
  group: "group",
  loop: "loop",
  wait: "waits",
  sleep: "sleep",
};

export interface NodeState {
  readonly state: State;
  readonly note?: string;
}

type States = ReadonlyMap<string, NodeState>;

type Place = Size & { readonly x: number; readonly y: number };

interface Props {
  readonly plan: PlanDescription;
  readonly states?: States;
}

interface BoxProps {
  readonly states: States | undefined;
  readonly onFold: (path: string, isFolded: boolean) => void;
}

export function PlanGraph({ plan, states }: Props): JSX.Element {
  const canvas = useRef<HTMLDivElement>(null);
  const [width, setWidth] = useState(0);
  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => entry && setWidth(entry.contentRect.width));
    observer.observe(canvas.current as Element);
    return () => observer.disconnect();
  }, []);
  const [chosen, setChosen] = useState<ReadonlyMap<string, boolean>>(new Map());
  const folded = allNodes(plan.nodes).flatMap((node) =>
    (chosen.get(node.path) ?? startsFolded(node, states)) ? [node.path] : [],
  );
  const drawing = useMemo(
    () => drawPlan(plan, { maxWidth: width / SMALLEST_ZOOM, folded, hasStates: states !== undefined }),
    [plan, width, folded.join()],
  );
  const zoom = Math.max(SMALLEST_ZOOM, Math.min(1, Math.floor((100 * width) / drawing.width) / 100));
  const onFold = (path: string, isFolded: boolean): void => setChosen(new Map(chosen).set(path, isFolded));
  return (
    <div
      ref={canvas}
      class="graph scroller"
      role="group"
      aria-label={`Graph of ${plan.pipeline}`}
      tabIndex={0}
    >
      <div style={{ zoom }} hidden={width === 0}>
        <Boxes drawing={drawing} states={states} onFold={onFold} />
      </div>
    </div>
  );
}

/** A large node would crowd out the rest, but must not hide a failure or a question. */
function startsFolded({ blocks = [] }: NodeDescription, states: States | undefined): boolean {
  const inner = allNodes(blocks.flat());
  const needsAttention = ({ path }: NodeDescription): boolean =>
    ["failed", "waiting"].includes(states?.get(path)?.state ?? "");
  return inner.length > LARGEST_UNFOLDED && !inner.some(needsAttention);
}

function Boxes({ drawing, ...props }: BoxProps & { readonly drawing: Drawing<Box> }): JSX.Element {
  return (
    <div class="drawing" style={sized(drawing)}>
      <Edges drawing={drawing} />
      {drawing.boxes.map((box) =>
        "stage" in box ? (
          <StageView key={box.stage.name} box={box} {...props} />
        ) : (
          <NodeView key={box.node.path} box={box} {...props} />
        ),
      )}
    </div>
  );
}

function StageView({ box, ...props }: BoxProps & { readonly box: StageBox & Place }): JSX.Element {
  return (
    <div class="stage" style={placed(box)}>
      <div class="box-head">
        <b>{box.title}</b>
        <span class="lane">lane {box.stage.lane}</span>
      </div>
      <Boxes drawing={box.drawing} {...props} />
    </div>
  );
}

function NodeView({ box, states, onFold }: BoxProps & { readonly box: NodeBox & Place }): JSX.Element {
  const { node, blocks } = box;
  const current = states?.get(node.path);
  const [label, tone, icon] = current ? STATES[current.state] : [];
  const caption = [captionOf(node), current?.note].filter(Boolean).join(" · ");
  return (
    <div
      class={`node ${blocks ? "holder" : "leaf"} ${node.model ? "model" : ""} tone-${tone ?? "plain"}`}
      style={placed(box)}
      data-step={node.path}
      data-state={current?.state}
    >
      <div class="box-head" title={[node.path, caption, label].filter(Boolean).join("\n")}>
        <span class="kind">
          <Icon name={ICONS[node.kind]} />
        </span>
        <span class="words">
          <b>{nameOf(node.path)}</b>
          <small>{node.kind === "step" ? (current?.note ?? caption) : caption}</small>
        </span>
        {node.checkpoint && <Badge icon="checkpoint" label="Checkpoint" />}
        {icon && label && <Badge icon={icon} label={label} />}
        {node.blocks && (
          <button
            type="button"
            class="fold"
            aria-label={`Steps inside ${node.path}`}
            aria-expanded={blocks !== undefined}
            onClick={() => onFold(node.path, blocks !== undefined)}
          >
            <Icon name="chevron" />
          </button>
        )}
      </div>
      {blocks?.map(({ name, drawing }, at) => (
        <div key={at} class="block">
          {name && <small class="branch">{name}</small>}
          <Boxes drawing={drawing} states={states} onFold={onFold} />
        </div>
      ))}
    </div>
  );
}

function Badge({ icon, label }: { readonly icon: IconName; readonly label: string }): JSX.Element {
  return (
    <span class="sign" role="img" aria-label={label} title={label}>
      <Icon name={icon} />
    </span>
  );
}

function Edges({ drawing }: { readonly drawing: Drawing<unknown> }): JSX.Element {
  return (
    <svg class="edges" width={drawing.width} height={drawing.height} aria-hidden="true">
      <path d={drawing.edges.join("")} />
    </svg>
  );
}

function sized({ width, height }: Size): Record<string, string> {
  return { width: `${width}px`, height: `${height}px` };
}

function placed(box: Place): Record<string, string> {
  return { ...sized(box), left: `${box.x}px`, top: `${box.y}px` };
}
