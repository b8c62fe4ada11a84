// Drawing on a canvas, in the style sheet's colours. Shape or position always says what colour does.

/** @typedef {'dot' | 'triangle' | 'cross' | 'square' | 'ring'} Shape */

class Pen {
  /**
   * Sizes the canvas, which clears it.
   * @param {HTMLCanvasElement} canvas
   * @param {number} width
   * @param {number} height
   */
  constructor(canvas, width, height) {
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    this.context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext('2d'));
    this.context.scale(devicePixelRatio, devicePixelRatio);
    this.context.textBaseline = 'middle';
    this.context.lineJoin = 'round';
    this.style = getComputedStyle(document.body);
    /** @type {Map<string, string>} */
    this.colours = new Map();
    this.context.font = `12px ${this.style.fontFamily}`;
  }

  /**
   * @param {string} name a custom property of the style sheet
   * @returns {string}
   */
  colour(name) {
    const colour = this.colours.get(name) ?? this.style.getPropertyValue(`--${name}`);
    this.colours.set(name, colour);
    return colour;
  }

  /**
   * @param {string} colour
   * @param {[x: number, y: number, width: number, height: number]} place
   * @param {number} opacity
   * @returns {void}
   */
  box(colour, place, opacity = 1) {
    this.context.globalAlpha = opacity;
    this.context.fillStyle = this.colour(colour);
    this.context.fillRect(...place);
    this.context.globalAlpha = 1;
  }

  /**
   * @param {string} colour
   * @param {[x: number, y: number][]} points
   * @param {number} width
   * @param {number[]} dashes
   * @returns {void}
   */
  line(colour, points, width = 1, dashes = []) {
    const { context } = this;
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x, y);
    context.strokeStyle = this.colour(colour);
    context.lineWidth = width;
    context.setLineDash(dashes);
    context.stroke();
    context.setLineDash([]);
  }

  /**
   * Text with a margin of the background's colour, so that it can be read over anything.
   * @param {string} colour
   * @param {string} text
   * @param {number} x
   * @param {number} y
   * @param {CanvasTextAlign} align
   * @returns {void}
   */
  text(colour, text, x, y, align = 'left') {
    const { context } = this;
    context.textAlign = align;
    context.lineWidth = 4;
    context.strokeStyle = this.colour('paper');
    context.strokeText(text, x, y);
    context.fillStyle = this.colour(colour);
    context.fillText(text, x, y);
  }

  /**
   * @param {string} text
   * @returns {number}
   */
  width(text) {
    return this.context.measureText(text).width;
  }

  /**
   * @param {string} colour
   * @param {Shape} shape
   * @param {number} x
   * @param {number} y
   * @param {number} radius
   * @returns {void}
   */
  mark(colour, shape, x, y, radius = 4.5) {
    const { context } = this;
    if (shape === 'cross') {
      for (const rise of [radius, -radius]) {
        this.line(colour, [[x - radius, y - rise], [x + radius, y + rise]], 2.5);
      }
      return;
    }
    context.beginPath();
    if (shape === 'square') context.rect(x - radius, y - radius, 2 * radius, 2 * radius);
    else if (shape !== 'triangle') context.arc(x, y, shape === 'dot' ? 0.75 * radius : radius, 0, 2 * Math.PI);
    else for (const [dx, dy] of [[0, -1.2], [1.2, 1], [-1.2, 1]]) context.lineTo(x + dx * radius, y + dy * radius);
    context.fillStyle = context.strokeStyle = this.colour(colour);
    context.lineWidth = 1.5;
    if (shape === 'ring') context.stroke();
    else context.fill();
  }

  /**
   * Slanted lines, for time of which something is not known.
   * @param {[x: number, y: number, width: number, height: number]} place
   * @returns {void}
   */
  hatch(place) {
    const [left, top, width, height] = place;
    this.within(place, () => {
      for (let x = left - height; x < left + width; x += 9) {
        this.line('faint', [[x, top + height], [x + height, top]]);
      }
    });
  }

  /**
   * @param {[x: number, y: number, width: number, height: number]} place
   * @param {() => void} draw nothing of which shows outside `place`
   * @returns {void}
   */
  within(place, draw) {
    this.context.save();
    this.context.beginPath();
    this.context.rect(...place);
    this.context.clip();
    draw();
    this.context.restore();
  }

  /**
   * Rules a panel from 0 to `most`, and returns where a value lies on it.
   * @param {View} view
   * @param {[top: number, height: number]} panel
   * @param {number} most
   * @param {(value: number) => string} label
   * @returns {(value: number) => number}
   */
  scale(view, [top, height], most, label) {
    /** @type {(value: number) => number} */
    const y = (value) => top + height * (1 - value / most);
    for (let step = roundUp(most / 4), value = 0; value <= most; value += step) {
      this.box('rule', [view.left, Math.round(y(value)), view.right - view.left, 1]);
      this.text('muted', label(value), view.left - 10, y(value), 'right');
    }
    return y;
  }
}
