// Each slot of a ring has a barrier that says when it is full, and after those comes one that says when it is free.
template <int SLOTS, int FED> INLINE void start_ring(Barrier* barriers) {
  if (THREAD < 2 * SLOTS) start_barrier(barriers + THREAD, THREAD < SLOTS ? 1 + FED * T : WARPS);
}

// Counts up to SIZE, again and again.
template <int SIZE> struct Cursor {
  int at = 0, round = 0;
  INLINE void advance() { round += ++at == SIZE, at = at == SIZE ? 0 : at; }
};

// A large convolution on Hopper, where a group of four warps shares each product. A group takes MW x 64 pixels and
// NW x 32 outputs at a time, and DOWN groups lie along the pixels. The sum goes by panels of 64 inputs, whose weights
// pass through a ring of SLOTS. So do the inputs themselves if the step is FED, and then `feed` copies eight of them.
template <class S, class Feed, class Sink>
INLINE void piped_dense(const half* in, const half* weights, int real_outputs, int ring, Barrier* full, Feed feed, Sink sink) {
  constexpr int P = S::H * S::W, MW = S::MW, NW = S::NW, SLOTS = S::SLOTS, WIDE = T / 128 / S::DOWN * NW * 32;
  constexpr int ALL = S::KH * S::KW * S::GROUPS, PANELS = pieces(ALL, 8), PASSES = pieces(S::C, WIDE);
  constexpr int FED_PITCH = 72, SLOT = pieces(WIDE * 64 + S::FED * P * FED_PITCH, 64) * 64;
  constexpr int LAG = SLOTS > 3 ? 2 : 1;  // with 2, a group seldom waits for another to free a slot
  const int lane = THREAD % 32, warp = uniform(THREAD / 32), group = quotient(warp, 4);
  const int first = rest(group, S::DOWN) * MW * 64 + rest(warp, 4) * 16, column = quotient(group, S::DOWN) * NW * 32;
  const int passes = PASSES > 1 ? pieces(real_outputs, WIDE) : 1;
  Barrier* const free = full + SLOTS;

  Cursor<PANELS> wanted;
  Cursor<SLOTS> filled, used;
  auto refill = [&] {
    if (wanted.round >= passes || (!S::FED && warp)) return;
    const int pass = PASSES > 1 ? wanted.round : 0, panel = wanted.at, at = filled.at;
    half* slot = shared_at<half>(ring) + at * SLOT;
    if (filled.round) await_round(free + at, filled.round - 1);
    wanted.advance(), filled.advance();
    const int outputs = min(real_outputs - pass * WIDE, WIDE);
    if (THREAD == 0) copy_bulk(slot, weights + (panel * S::OUTPUTS + pass * WIDE) * 64, outputs * 128, full + at);
    EACH(S::FED * pieces(P * 8, T)) {
      const int p = i * (T / 8) + THREAD / 8, c = THREAD % 8 * 8;
      if (P * 8 % T == 0 || p < P) feed(quotient(p, S::W), rest(p, S::W), panel * 64 + c, slot + WIDE * 64 + p * FED_PITCH + c);
    }
    if (S::FED) arrive_after_copies(full + at);
  };
  if (THREAD == 0) admit_bulk_copies();
  ROLLED for (int turn = 0; turn < SLOTS - LAG; turn++) refill();
  int rows[MW];
  EACH(MW) {
    const int p = min(first + 64 * i + lane % 16, P - 1);
    if constexpr (S::FED) rows[i] = WIDE * 64 + p * FED_PITCH;
    else rows[i] = (quotient(p, S::W) * S::SH * S::IW + rest(p, S::W) * S::SW) * S::PITCH;
  }

  ROLLED for (int pass = 0; pass < passes; pass++) {
    float sum[MW][NW * 16] = {};
    int offsets[4];
    auto find_offsets = [&](int panel) {
      EACH(4) {
        const int own = 2 * i + lane / 16;
        if constexpr (S::FED) offsets[i] = own * 8;
        else if constexpr (S::GROUPS % 8) offsets[i] = group_offset<S>(min(panel * 8 + own, ALL - 1));
        else offsets[i] = group_offset<S>(panel * 8) + own * 8;
      }
    };
    find_offsets(0);
    auto multiply = [&](int panel, pair (&a)[4][MW][4]) {
      const int at = used.at;
      if (S::FED) await_round(full + at, used.round);
      UNROLL for (int step = 0; step < 4; step++)
        EACH(MW) load_matrix(a[step][i], (S::FED ? shared_at<half>(ring) + at * SLOT : in) + rows[i] + offsets[step]);
      find_offsets(panel + 1);
      if (!S::FED) await_round(full + at, used.round);
      begin_products();
      UNROLL for (int step = 0; step < 4; step++) EACH(MW) {
        const unsigned b = ring / 16 + at * (SLOT / 8) + column * 8 + step * 16;
        UNROLL for (int j = 0; j + 4 <= NW; j += 4) group_multiply_add<128>(sum[i] + 16 * j, a[step][i], b + j * 256);
        if constexpr (NW & 2) group_multiply_add<64>(sum[i] + 16 * (NW & ~3), a[step][i], b + (NW & ~3) * 256);
        if constexpr (NW & 1) group_multiply_add<32>(sum[i] + 16 * (NW - 1), a[step][i], b + (NW - 1) * 256);
      }
      end_products();
      await_products<1>();  // those of the panel before
      if (lane == 0 && (at || used.round)) arrive(free + (at ? at : SLOTS) - 1);
      used.advance(), refill();
    };
    pair even[4][MW][4], odd[4][MW][4];
    EACH(MW * NW * 16) pin(sum[i / (NW * 16)][i % (NW * 16)]);
    ROLLED for (int panel = 0; panel + 1 < PANELS; panel += 2) multiply(panel, even), multiply(panel + 1, odd);
    if constexpr (PANELS % 2) multiply(PANELS - 1, even);
    await_products<0>();
    EACH(MW * NW * 16) pin(sum[i / (NW * 16)][i % (NW * 16)]);
    UNROLL for (int row = 0; row < 2 * MW; row++)
      UNROLL for (int j = 0; j < NW; j++) {
        const int p = first + row / 2 * 64 + row % 2 * 8 + lane / 4, c = pass * WIDE + column + 32 * j + lane % 4 * 8;
        Floats<8> values;
        EACH(8) values.at[i] = sum[row / 2][16 * j + i / 2 * 4 + row % 2 * 2 + i % 2];
        if ((P == S::DOWN * MW * 64 || p < P) && (S::C % WIDE == 0 || c < S::C)) sink(quotient(p, S::W), rest(p, S::W), c, values);
      }
  }
}
