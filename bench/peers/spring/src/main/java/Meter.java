/** Counts on each thread and prints the total, as the Rust contenders' `meter.rs` does. */
final class Meter {
    private static final long REPORT_EVERY_NANOS = 50_000_000;
    private static final long LONGEST_STRIDE = 4_096;
    private static final ThreadLocal<Meter> OWN = ThreadLocal.withInitial(Meter::new);

    private static long records;
    private static long total;
    private static long reportedAt;

    private long stride = 1;
    private long left = 1;
    /** Keeps the handler's work from being optimised away. */
    private long sink;
    /** The collector may move two threads' meters together. This keeps them off one cache line. */
    @SuppressWarnings("unused")
    private long pad0, pad1, pad2, pad3, pad4, pad5, pad6, pad7;

    private Meter() {}

    static synchronized void expect(long count) {
        records = count;
    }

    static Meter own() {
        return OWN.get();
    }

    void count(long work) {
        sink += work;
        if (--left == 0) {
            stride = add(stride);
            left = stride;
        }
    }

    /** Adds a thread's stride to the total, and gives its next. */
    private static synchronized long add(long stride) {
        if (records == 0) {
            return LONGEST_STRIDE; // Still warming up.
        }
        long before = total;
        long now = System.nanoTime();
        total += stride;
        boolean passed = before == 0 || passed(before, records / 4) || passed(before, records);
        if (passed || now - reportedAt >= REPORT_EVERY_NANOS) {
            reportedAt = now;
            System.out.println(total);
        }
        return Math.max(1, Math.min(records / 10_000, LONGEST_STRIDE));
    }

    private static boolean passed(long before, long mark) {
        return before < mark && mark <= total;
    }
}
