// A pair's slot holds VALUES sums over its pixels. The first are of g = dL / d ln(alpha), times 1,
// u, v and their products. With ABSGRAD two magnitudes follow, and with SURFACE what that gives the
// depth. Last come CHANNELS colours.

const G = 0;
const GU = 1;
const GV = 2;
const GUU = 3;
const GUV = 4;
const GVV = 5;
const MAGNITUDES = 6;
const COLORS = VALUES - CHANNELS;
const DEPTH = COLORS - 1;
