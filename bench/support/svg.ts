/** A chart on white, so that it can be read on a dark page too. */
export function svg(title: string, width: number, height: number, elements: readonly string[]): string {
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13">`,
    `<title>${title}</title>`,
    `<rect width="${width}" height="${height}" fill="white"/>`,
    ...elements,
    "</svg>\n",
  ].join("\n");
}

export function text(x: number, y: number, anchor: string, words: string, fill = "black"): string {
  return `<text x="${x}" y="${y}" text-anchor="${anchor}" fill="${fill}">${words}</text>`;
}
