// The steps of a kernel. Each computes a tile of H x W pixels and C channels, most from a tile in shared memory, and
// hands `sink` a row, a column and a channel of the tile with the values from there on. S holds a step's sizes.

// A thread keeps its column and channels, so that going down a row costs it little arithmetic.
template <int H, int W, int C, class Copy> INLINE void copy_tile(Copy copy) {
  constexpr int ROW = W * C / 8, TEAMS = ROW >= T ? 1 : least(T / ROW, H);
  ROLLED for (int item = THREAD; item < ROW * TEAMS; item += T) {
    const int team = TEAMS > 1 ? quotient(item, ROW) : 0, x = quotient(item - team * ROW, C / 8), c = rest(item, C / 8) * 8;
    _Pragma("unroll 4") for (int y = 0; y < H; y += TEAMS)
      if (H % TEAMS == 0 || y + team < H) copy(y + team, x, c);
  }
}

// A thread computes U items before it writes any, so that their loads overlap.
template <int H, int W, int C, int L, int U, bool PLANAR, class Compute, class Sink>
INLINE void map_tile(Compute compute, Sink sink) {
  constexpr int ITEMS = H * W * C / L;
  ROLLED for (int first = THREAD; first < ITEMS; first += U * T) {
    Floats<L> values[U];
    UNROLL for (int writing = 0; writing < 2; writing++)
      UNROLL for (int u = 0; u < U; u++) {
        const int item = first + u * T;
        if (u && ITEMS % (U * T) && item >= ITEMS) break;
        const int p = PLANAR ? rest(item, H * W) : quotient(item, C / L);
        const int c = (PLANAR ? quotient(item, H * W) : rest(item, C / L)) * L;
        if (writing) sink(quotient(p, W), rest(p, W), c, values[u]);
        else values[u] = compute(quotient(p, W), rest(p, W), c);
      }
  }
}

// Where a group of eight inputs lies from the corner of a window. Groups go by tap, and then by channel.
template <class S> INLINE int group_offset(int group) {
  const int tap = S::KH * S::KW > 1 ? quotient(group, S::GROUPS) : 0;
  return (quotient(tap, S::KW) * S::DH * S::IW + rest(tap, S::KW) * S::DW) * S::PITCH + (group - tap * S::GROUPS) * 8;
}

// A convolution on the tensor cores. A warp takes MW x 16 pixels, NW x 16 outputs and one of KS parts of the sum.
// Weights lie in the order in which lanes need them, such that a lane ends with four neighbouring channels.
template <class S, class Sink>
INLINE void dense(const half* in, const Pack<pair, 4>* weights, int real_chunks, Floats<4>* partial, Sink sink) {
  constexpr int P = S::H * S::W, MW = S::MW, NW = S::NW, KS = S::KS, AHEAD = S::AHEAD;
  constexpr int ALL = S::KH * S::KW * S::GROUPS, STEPS = pieces(ALL, 2), OWN = STEPS / KS;
  constexpr int ROWS = pieces(P, 16 * MW), TILES = ROWS * pieces(S::C, 16 * NW);
  const int lane = THREAD % 32;
  ROLLED for (int item = THREAD / 32; item < (KS > 1 ? WARPS : TILES); item += WARPS) {
    const int tile = KS > 1 ? rest(item, TILES) : item, part = KS > 1 ? quotient(item, TILES) : 0;
    const int first = rest(tile, ROWS) * 16 * MW, chunk = quotient(tile, ROWS) * NW;
    float sum[MW][NW][2][4] = {};
    if (part < KS) {
      const half* rows[MW];
      EACH(MW) {
        const int p = min(first + 16 * i + lane % 16, P - 1);
        rows[i] = in + (quotient(p, S::W) * S::SH * S::IW + rest(p, S::W) * S::SW) * S::PITCH;
        if (S::GROUPS % 2 == 0) rows[i] += lane / 16 * 8;
        if (S::GROUPED) rows[i] += quotient(chunk * 2, S::GROUPS) * S::GROUPS * 8;
      }
      const Pack<pair, 4>* columns[NW];
      EACH(NW) columns[i] = weights + (min(chunk + i, real_chunks - 1) * STEPS + part * OWN) * 32 + lane;
      Pack<pair, 4> b[AHEAD][NW];
      UNROLL for (int ahead = 0; ahead < AHEAD; ahead++) EACH(NW) b[ahead][i] = columns[i][32 * ahead];
      ROLLED for (int round = 0; round < OWN; round += S::ROUND)
        UNROLL for (int turn = 0; turn < S::ROUND; turn++) {
          const int step = round + turn, group = 2 * (part * OWN + step);
          if (OWN % S::ROUND && step >= OWN) break;
          const int offset = group_offset<S>(S::GROUPS % 2 ? min(group + lane / 16, ALL - 1) : group);
          pair a[MW][4];
          EACH(MW) load_matrix(a[i], rows[i] + offset);
          UNROLL for (int j = 0; j < NW; j++) {
            Pack<pair, 4>& now = b[turn % AHEAD][j];
            EACH(MW) {
              multiply_add(sum[i][j][0], a[i], now.at[0], now.at[1]);
              multiply_add(sum[i][j][1], a[i], now.at[2], now.at[3]);
            }
            if (step + AHEAD < OWN) now = columns[j][32 * (step + AHEAD)];
          }
        }
    }
    auto result = [&](int i, int j, int lower) -> Floats<4> {
      return {sum[i][j][0][2 * lower], sum[i][j][0][2 * lower + 1], sum[i][j][1][2 * lower], sum[i][j][1][2 * lower + 1]};
    };
    auto finish = [&](int i, int j, int lower, Floats<4> values) {
      const int p = first + 16 * i + 8 * lower + lane / 4, c = (chunk + j) * 16 + lane % 4 * 4;
      if ((P % (16 * MW) == 0 || p < P) && (S::C % (16 * NW) == 0 || c < S::C)) sink(quotient(p, S::W), rest(p, S::W), c, values);
    };
    if constexpr (KS == 1) {
      EACH(2 * MW) UNROLL for (int j = 0; j < NW; j++) finish(i / 2, j, i % 2, result(i / 2, j, i % 2));
    } else {  // the warps of a tile share the work of adding up their parts
      constexpr int EACH_WARP = 2 * MW * NW;
      if (part < KS) EACH(EACH_WARP) partial[(item * EACH_WARP + i) * 32 + lane] = result(i / 2 / NW, i / 2 % NW, i % 2);
      __syncthreads();
      ROLLED for (int at = part < KS ? part : EACH_WARP; at < EACH_WARP; at += KS) {
        Floats<4> total = {};
        UNROLL for (int other = 0; other < KS; other++) {
          const Floats<4> one = partial[((other * TILES + tile) * EACH_WARP + at) * 32 + lane];
          EACH(4) total.at[i] += one.at[i];
        }
        finish(at / 2 / NW, at / 2 % NW, at % 2, total);
      }
    }
  }
}

// A thread takes RY x RX pixels of L channels, and reads each input of theirs once. With no weights it finds maxima.
// It adds up in the type of its weights.
template <class S, class Weight, class Sink> INLINE void depthwise(const half* in, const Weight* weights, Sink sink) {
  constexpr int L = S::L, RY = S::RY, RX = S::RX, ACROSS = pieces(S::W, RX), WIDE = (RX - 1) * S::SW + (S::KW - 1) * S::DW + 1;
  constexpr bool FLOAT = sizeof(Weight) == 4;
  auto load = [](const auto* from) {
    if constexpr (FLOAT) return read<L>(from);
    else return *(const Halves<L>*)from;
  };
  using Values = decltype(load(in));
  ROLLED for (int item = THREAD; item < pieces(S::H, RY) * ACROSS * (S::C / L); item += T) {
    const int c = rest(item, S::C / L) * L, patch = quotient(item, S::C / L);
    const int own_y = quotient(patch, ACROSS) * RY, own_x = rest(patch, ACROSS) * RX;
    const int y0 = S::H % RY ? min(own_y, S::H - RY) : own_y, x0 = S::W % RX ? min(own_x, S::W - RX) : own_x;
    const half* corner = in + (y0 * S::SH * S::IW + x0 * S::SW) * S::PITCH + c;
    Values sum[RY][RX] = {};
    UNROLL for (int at = 0; at < RY * RX * S::MAX; at++) EACH(L / 2) sum[at / RX][at % RX].at[i] = LOWEST;
    UNROLL for (int row = 0; row < (RY - 1) * S::SH + (S::KH - 1) * S::DH + 1; row++) {
      Values line[WIDE];
      EACH(WIDE) line[i] = load(corner + (row * S::IW + i) * S::PITCH);
      UNROLL for (int y = 0; y < RY; y++) {
        const int down = row - y * S::SH;
        if (down < 0 || down % S::DH || down / S::DH >= S::KH) continue;
        UNROLL for (int kx = 0; kx < S::KW; kx++) {
          Values weight = {};
          if (!S::MAX) weight = load(weights + (down / S::DH * S::KW + kx) * S::C + c);
          UNROLL for (int x = 0; x < RX; x++) EACH(FLOAT ? L : L / 2) {
            const auto value = line[x * S::SW + kx * S::DW].at[i];
            auto& own = sum[y][x].at[i];
            if constexpr (FLOAT) own = fmaf(value, weight.at[i], own);
            else own = S::MAX ? pair_max(value, own) : pair_fma(value, weight.at[i], own);
          }
        }
      }
    }
    EACH(RY * RX)
      if (y0 + i / RX >= own_y && x0 + i % RX >= own_x) sink(y0 + i / RX, x0 + i % RX, c, sum[i / RX][i % RX]);
  }
}

// The sum of each window, in float.
template <class S, class Sink> INLINE void window_sums(const half* in, Sink sink) {
  constexpr int L = S::L;
  ROLLED for (int item = THREAD; item < S::H * S::W * (S::C / L); item += T) {
    const int c = rest(item, S::C / L) * L, p = quotient(item, S::C / L), y = quotient(p, S::W), x = rest(p, S::W);
    Floats<L> sum = {};
    _Pragma("unroll 3") for (int ky = 0; ky < S::KH; ky++)
      _Pragma("unroll 8") for (int kx = 0; kx < S::KW; kx++) {
        const Floats<L> one = read<L>(in + ((y * S::SH + ky) * S::IW + x * S::SW + kx) * S::PITCH + c);
        EACH(L) sum.at[i] += one.at[i];
      }
    sink(y, x, c, sum);
  }
}

// Adds the tile's pixels to the sums of its image. TEAM lanes share four channels.
template <class S> INLINE void add_to_sums(const half* in, long long* sums, int real_channels) {
  constexpr int TEAM = S::TEAM, COLUMNS = S::C / 4, EACH_WARP = 32 / TEAM;
  const int lane = THREAD % 32;
  ROLLED for (int first = THREAD / 32 * EACH_WARP; first < COLUMNS; first += WARPS * EACH_WARP) {
    const int column = first + lane % EACH_WARP, c = min(column, COLUMNS - 1) * 4, member = lane / EACH_WARP;
    Floats<4> sum = {};
    _Pragma("unroll 4") for (int p = member; p < S::H * S::W; p += TEAM) {
      const Floats<4> one = read<4>(in + (quotient(p, S::W) * S::IW + rest(p, S::W)) * S::PITCH + c);
      EACH(4) sum.at[i] += one.at[i];
    }
    UNROLL for (int flipped = EACH_WARP; flipped < 32; flipped *= 2) EACH(4) sum.at[i] += from_lane(sum.at[i], flipped);
    ROLLED for (int own = member; own < 4 && column < COLUMNS && c < real_channels; own += TEAM) {
      const float value = own == 0 ? sum.at[0] : own == 1 ? sum.at[1] : own == 2 ? sum.at[2] : sum.at[3];
      atomicAdd((unsigned long long*)sums + c + own, (unsigned long long)__float2ll_rn(value * SUM_UNITS));
    }
  }
}

enum class Row { normalize, softmax, sum, max, argmax };

template <int TEAM, class Combine> INLINE float over_team(float value, float* spare, Combine combine) {
  UNROLL for (int flipped = 1; flipped < least(TEAM, 32); flipped *= 2) value = combine(value, from_lane(value, flipped));
  if constexpr (TEAM > 32) {
    __syncthreads();
    if (THREAD % 32 == 0) spare[THREAD / 32] = value;
    __syncthreads();
    value = spare[0];
    EACH(WARPS - 1) value = combine(value, spare[i + 1]);
  }
  return value;
}

// Works across the first COUNT channels of each of a pixel's RUNS. A TEAM is some lanes of a warp, or the whole block.
template <class S, class Sink> INLINE void across_channels(const half* in, float* spare, float epsilon, Sink sink) {
  constexpr int TEAM = S::TEAM, COUNT = S::COUNT, L = S::L, P = S::H * S::W * S::RUNS, C = S::C / S::RUNS;
  const int member = THREAD % TEAM;
  ROLLED for (int first = 0; first < P; first += T / TEAM) {
    const int own = first + THREAD / TEAM, run = min(own, P - 1), p = quotient(run, S::RUNS), start = rest(run, S::RUNS) * C;
    const int y = quotient(p, S::W), x = rest(p, S::W);
    const half* row = in + (y * S::IW + x) * S::PITCH + start;
    auto fold = [&](float value, auto term, auto combine) {
      _Pragma("unroll 3") for (int c = member * 8; c < COUNT; c += TEAM * 8) {
        const Floats<8> v = read<8>(row + c);
        EACH(8) if (i < COUNT % 8 || COUNT % 8 == 0 || c + 8 <= COUNT) value = combine(value, term(v.at[i], c + i));
      }
      return over_team<TEAM>(value, spare, combine);
    };
    auto add = [](float a, float b) { return a + b; };
    auto larger = [](float a, float b) { return fmaxf(a, b); };
    auto itself = [](float v, int) { return v; };
    constexpr bool SUMS = S::KIND == Row::normalize || S::KIND == Row::sum;
    float centre, factor = 1;
    if constexpr (SUMS) centre = fold(0.f, itself, add);
    else centre = fold(-65504.f, itself, larger);
    if constexpr (S::KIND == Row::normalize) {
      centre *= 1.f / COUNT;
      factor = rsqrtf(fold(0.f, [&](float v, int) { return (v - centre) * (v - centre); }, add) * (1.f / COUNT) + epsilon);
    } else if constexpr (S::KIND == Row::softmax) {
      factor = 1 / fold(0.f, [&](float v, int) { return __expf(v - centre); }, add);
    } else if constexpr (S::KIND == Row::argmax) {
      centre = -fold(1.f - COUNT, [&](float v, int c) { return v == centre ? -(float)c : 1.f - COUNT; }, larger);
    }
    if (own >= P) continue;
    _Pragma("unroll 4") for (int c = member * L; c < C; c += TEAM * L) {
      Floats<L> v;
      if constexpr (S::KIND == Row::normalize || S::KIND == Row::softmax) {
        v = read<L>(row + c);
        EACH(L) {
          const float above = COUNT % 8 == 0 || c + i < COUNT ? v.at[i] - centre : 0;
          v.at[i] = (S::KIND == Row::softmax ? __expf(above) : above) * factor;
        }
      } else {
        EACH(L) v.at[i] = centre;
      }
      sink(y, x, start + c, v);
    }
  }
}

// A warp takes 16 queries of one head, and goes through the keys 16 x RUN at a time with a running maximum.
// The three pointers are at an image's first token. A head has D channels, of which the first REAL count.
// Unless KEYS is 0, the block first brings so many keys and values at a time into `room`, and no warp takes two heads.
// `mask` gives what is added to the score of a head, a query and a key.
template <class S, class Mask, class Sink>
INLINE void attend(const half* queries, const half* keys, const half* values, int first, int tokens, int others, float scale, half* room, Mask mask, Sink sink) {
  constexpr int D = S::D, PARTS = D / 16, RUN = S::RUN, HEADS = S::C / D, ITEMS = HEADS * pieces(S::W, 16);
  constexpr int KEYS = S::KEYS, PITCH = (S::C / 16 | 1) * 16;
  const int lane = THREAD % 32, row = lane / 4, column = lane % 4;
  ROLLED for (int item = THREAD / 32; item < (KEYS ? WARPS : ITEMS); item += WARPS) {
    const int c = rest(item, HEADS) * D + 4 * column, x = quotient(item, HEADS) * 16 + row;
    auto take = [&](const half* from, int token, int count, int pitch, int part) {
      return fetch((const Halves<4>*)(from + (long long)min(token, count - 1) * pitch + c + 16 * part));
    };
    pair q[PARTS][4];
    UNROLL for (int part = 0; part < PARTS; part++) EACH(2) {
      const Halves<4> four = take(queries, first + x + 8 * i, tokens, S::Q_PITCH, part);
      UNROLL for (int j = 0; j < 2; j++) {
        const int real = S::REAL - 16 * part - 4 * column - 2 * j;
        q[part][i + 2 * j] = S::REAL == D || real > 1 ? four.at[j] : real == 1 ? four.at[j] & 0xffff : 0;
      }
    }
    const float lowest = -3.4028235e38f, absent = 2 * lowest;
    float top[2] = {lowest, lowest}, total[2] = {}, sum[PARTS][2][4] = {};
    ROLLED for (int start = 0; start < others; start += 16 * RUN) {
      Halves<4> k[2 * RUN][PARTS], v[2 * RUN][PARTS];
      if constexpr (KEYS) {
        if (rest(start, KEYS) == 0) {
          if (start) __syncthreads();
          copy_tile<KEYS, 1, S::C>([&](int key, int, int own) {
            const long long token = min(start + key, others - 1);
            copy_async(room + key * PITCH + own, keys + token * S::K_PITCH + own);
            copy_async(room + (KEYS + key) * PITCH + own, values + token * S::V_PITCH + own);
          });
          await_copies();
          __syncthreads();
        }
        if (item >= ITEMS) continue;
      }
      UNROLL for (int part = 0; part < PARTS; part++) EACH(2 * RUN) {
        if constexpr (KEYS) {
          const half* key = room + (rest(start, KEYS) + 8 * i + row) * PITCH + c + 16 * part;
          k[i][part] = *(const Halves<4>*)key, v[i][part] = *(const Halves<4>*)(key + KEYS * PITCH);
        } else {
          k[i][part] = take(keys, start + 8 * i + row, others, S::K_PITCH, part);
          v[i][part] = take(values, start + 8 * i + row, others, S::V_PITCH, part);
        }
      }
      float scores[2 * RUN][4] = {}, added[2 * RUN][4];
      EACH(8 * RUN) {
        const int query = min(first + x + i / 2 % 2 * 8, tokens - 1), key = start + i / 4 * 8 + 2 * column + i % 2;
        added[i / 4][i % 4] = key < others ? mask(rest(item, HEADS), query, key) : absent;
      }
      UNROLL for (int part = 0; part < PARTS; part++) EACH(2 * RUN) multiply_add(scores[i], q[part], k[i][part].at[0], k[i][part].at[1]);
      UNROLL for (int lower = 0; lower < 2; lower++) {
        float best = top[lower];
        EACH(4 * RUN) {
          float& score = scores[i / 2][2 * lower + i % 2];
          score = score * scale + added[i / 2][2 * lower + i % 2];
          best = fmaxf(best, score);
        }
        EACH(2) best = fmaxf(best, from_lane(best, 1 << i));
        const float kept = __expf(top[lower] - best);
        top[lower] = best, total[lower] *= kept;
        EACH(4 * PARTS) sum[i / 4][i / 2 % 2][2 * lower + i % 2] *= kept;
        EACH(4 * RUN) {
          float& score = scores[i / 2][2 * lower + i % 2];
          total[lower] += score = __expf(score - best);
        }
      }
      UNROLL for (int run = 0; run < RUN; run++) {
        pair shares[4];
        EACH(4) shares[i] = to_pair(scores[2 * run + i / 2][i % 2 * 2], scores[2 * run + i / 2][i % 2 * 2 + 1]);
        EACH(2 * PARTS) {
          const pair upper = transposed(v[2 * run][i / 2].at[i % 2]), lower = transposed(v[2 * run + 1][i / 2].at[i % 2]);
          multiply_add(sum[i / 2][i % 2], shares, upper, lower);
        }
      }
    }
    UNROLL for (int lower = 0; lower < 2; lower++) {
      if (item >= ITEMS) break;
      EACH(2) total[lower] += from_lane(total[lower], 1 << i);
      const float factor = 1 / total[lower];
      UNROLL for (int part = 0; part < PARTS; part++) {
        Floats<4> four;
        EACH(4) four.at[i] = sum[part][i / 2][2 * lower + i % 2] * factor;
        if (S::W % 16 == 0 || x + 8 * lower < S::W) sink(0, x + 8 * lower, c + 16 * part, four);
      }
    }
  }
}
