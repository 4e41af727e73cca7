/** Shows the submitted photo, with the boxes that are found in the run's values. */
import type { JSX } from "preact";
import { useEffect, useState } from "preact/hooks";
import { isPlainObject } from "../../src/core/util/objects.js";
import type { Box } from "../../src/media/image/geometry.js";
import type { Size } from "../graph-layout.js";
import { useObjectUrl } from "../ui/json.js";
import { upright } from "../ui/upright.js";

const MARKS_DRAWN = 2000;

interface Props {
  readonly file: File;
  readonly marks: readonly Mark[];
  readonly output: unknown;
}

/** An image's natural size is its upright one, which is what boxes are measured in. */
export function Photo({ file, marks, output }: Props): JSX.Element | null {
  const [shown, setShown] = useState<Blob>();
  const url = useObjectUrl(shown);
  const [natural, setNatural] = useState<Size | "unreadable">();
  useEffect(() => void upright(file).then(setShown, () => setNatural("unreadable")), [file]);
  if (natural === "unreadable" && marks.length === 0) return null;
  const size = natural === "unreadable" ? (sizeIn(output) ?? extentOf(marks)) : natural;
  return (
    <figure class="photo">
      <div class="frame" style={size && { "--ratio": size.width / size.height }} hidden={size === undefined}>
        {url && natural !== "unreadable" && (
          <img
            src={url}
            alt={file.name}
            onLoad={({ currentTarget: image }) =>
              setNatural({ width: image.naturalWidth, height: image.naturalHeight })
            }
            onError={() => setNatural("unreadable")}
          />
        )}
        {size && marks.length > 0 && (
          <ul aria-label="Boxes">
            {marks.slice(0, MARKS_DRAWN).map((mark, at) => (
              <Outline key={at} mark={mark} within={size} />
            ))}
          </ul>
        )}
      </div>
      {natural === "unreadable" && (
        <figcaption>This browser cannot show {file.name}, so its boxes are on a blank frame.</figcaption>
      )}
      {marks.length > MARKS_DRAWN && <p>Only the first {MARKS_DRAWN.toLocaleString()} boxes are drawn.</p>}
    </figure>
  );
}

function Outline({
  mark: { box, label },
  within,
}: {
  readonly mark: Mark;
  readonly within: Size;
}): JSX.Element {
  const across = (pixels: number): string => `${(100 * pixels) / within.width}%`;
  const down = (pixels: number): string => `${(100 * pixels) / within.height}%`;
  const leaning = [box.y < within.height * 0.08 && "near-top", box.x > within.width * 0.7 && "near-right"];
  return (
    <li
      class={["mark", label && "named", ...leaning].filter(Boolean).join(" ")}
      style={{ left: across(box.x), top: down(box.y), width: across(box.width), height: down(box.height) }}
    >
      <span class={label ? undefined : "unseen"}>{label ?? "No name"}</span>
    </li>
  );
}

function sizeIn(output: unknown): Size | undefined {
  const { width, height } = isPlainObject(output) ? output : {};
  return typeof width === "number" && typeof height === "number" ? { width, height } : undefined;
}

function extentOf(marks: readonly Mark[]): Size {
  const reach = (edge: (mark: Mark) => number): number =>
    marks.reduce((most, mark) => Math.max(most, edge(mark)), 1) * 1.2;
  return { width: reach(({ box }) => box.x + box.width), height: reach(({ box }) => box.y + box.height) };
}

interface Mark {
  readonly box: Box;
  readonly label?: string;
}

/**
 * Finds each box, or value with a `box`, in pixels of the upright photo. A later value with the same box adds its label
 * to the earlier mark.
 */
export function marksIn(values: readonly unknown[]): Mark[] {
  const marks = new Map<string, Mark>();
  const visit = (value: unknown): void => {
    if (Array.isArray(value)) for (const item of value) visit(item);
    if (!isPlainObject(value)) return;
    const box = [value.box, value].find(isBox);
    if (box === undefined) return visit(Object.values(value));
    const key = [box.x, box.y, box.width, box.height].join();
    marks.set(key, { box, label: labelOf(value) ?? marks.get(key)?.label });
  };
  visit(values);
  return [...marks.values()];
}

function isBox(value: unknown): value is Box {
  return (
    isPlainObject(value) && ["x", "y", "width", "height"].every((side) => typeof value[side] === "number")
  );
}

function labelOf({ match, name, label }: Record<string, unknown>): string | undefined {
  return [isPlainObject(match) && match.name, name, label].find((text) => typeof text === "string");
}
