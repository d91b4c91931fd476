"""The README's bar charts."""

from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
OURS, LEFT = "#d9822b", 180
PEERS = {"onnxruntime": ("ONNX Runtime", "#3b6ea5"), "openvino": ("OpenVINO", "#8a8f98")}


def draw(name, title, groups, colours, baseline, digits):
    """`groups` has, for each label, a value for each of `colours`. The dashed line at 1 is labelled `baseline`."""
    thickness = 17 if len(colours) == 1 else 12
    line, unit = thickness * len(colours) + 5, 420 / max(map(max, groups.values()))
    bottom = 30 + line * len(groups)
    parts = ['<rect width="100%" height="100%" fill="white"/>']
    parts.append(f'<text x="{LEFT}" y="18" font-weight="bold">{title}</text>')
    for place, (label, values) in enumerate(groups.items()):
        top = 30 + line * place
        parts.append(f'<text x="{LEFT - 8}" y="{top + line // 2 + 2}" text-anchor="end">{label}</text>')
        for row, (value, colour) in enumerate(zip(values, colours.values(), strict=True)):
            y, width = top + row * thickness, value * unit
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="{thickness - 1}" fill="{colour}"/>')
            # Numbers stay clear of the dashed line.
            place_of_text = f'x="{LEFT + max(width, unit) + 6:.1f}" y="{y + thickness // 2 + 4}"'
            parts.append(f'<text {place_of_text} font-size="11">{value:.{digits}f}</text>')
    parts.append(f'<path d="M{LEFT + unit:.1f} 26V{bottom}" stroke="black" stroke-dasharray="4 3"/>')
    parts.append(f'<text x="{LEFT + unit:.1f}" y="{bottom + 14}" text-anchor="middle">{baseline}</text>')
    if len(colours) > 1:
        for place, (label, colour) in enumerate(colours.items()):
            parts.append(f'<text x="{LEFT + 130 * place}" y="{bottom + 34}" fill="{colour}">■ {label}</text>')
    size = f'width="660" height="{bottom + (44 if len(colours) > 1 else 24)}"'
    frame = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    (DOCS / name).write_text("\n".join([frame, *parts, "</svg>\n"]), encoding="utf-8")


def draw_steps(rows):
    groups = {name: [row["faster"]] for name, row in sorted(rows.items(), key=lambda item: -item[1]["faster"])}
    title = "Steps a second on the CPU, as a multiple of PyTorch's"
    draw("speed.svg", title, groups, {"rushlight": OURS}, "PyTorch", 1)


def draw_engines(rows):
    groups = {}
    for name, row in rows.items():
        best = min(row["peers"].values())
        label = name.split(",")[0].replace(":", ", batch ")
        groups[label] = [row["faster"], *(best / row["peers"][engine] for engine in PEERS)]
    title = "Float32 inference, relative to the faster of the other engines"
    draw("engines.svg", title, groups, {"rushlight": OURS, **dict(PEERS.values())}, "the faster other engine", 2)
