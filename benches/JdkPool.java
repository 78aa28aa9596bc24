import java.lang.management.ManagementFactory;
import java.util.Arrays;
import java.util.Random;
import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntConsumer;
import java.util.stream.IntStream;

/** The JDK's side of plain_tasks.rs and paced.rs, on the queue that Spring gives its pool. */
public class JdkPool {
    public static void main(String[] arguments) throws Exception {
        if (arguments[0].equals("flood")) flood(Integer.parseInt(arguments[1]));
        else paced();
        System.exit(0);
    }

    static ThreadPoolExecutor pool(int workers, int capacity) {
        return new ThreadPoolExecutor(workers, workers, 60, TimeUnit.SECONDS, new LinkedBlockingQueue<>(capacity));
    }

    static long cpuNanos() {
        var system = (com.sun.management.OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
        return system.getProcessCpuTime();
    }

    static Thread[] start(int count, IntConsumer body) {
        Thread[] threads = IntStream.range(0, count).mapToObj(n -> new Thread(() -> body.accept(n))).toArray(Thread[]::new);
        for (Thread thread : threads) thread.start();
        return threads;
    }

    /** The first five rounds warm the compiler up. `submit`, since `@Async` returns a future too. */
    static void flood(int producers) throws Exception {
        int tasks = 1_000_000;
        ThreadPoolExecutor pool = pool(2, tasks);
        long wall = 0, cpu = 0;
        for (int round = 0; round < 6; round++) {
            CountDownLatch left = new CountDownLatch(tasks);
            Runnable task = left::countDown;
            cpu = -cpuNanos();
            wall = -System.nanoTime();
            start(producers, producer -> {
                for (int n = 0; n < tasks / producers; n++) pool.submit(task);
            });
            left.await();
            wall += System.nanoTime();
            cpu += cpuNanos();
        }
        System.out.println("ms=" + wall / 1e6 + "\nCPU ms=" + cpu / 1e6);
    }

    static void paced() throws Exception {
        int producers = 400, calls = 5 * 15_000 / producers;
        long period = 1_000_000_000L * producers / 15_000, warmUp = 3_000_000_000L;
        ThreadPoolExecutor pool = pool(8, 100_000);
        double[] times = new double[producers * calls];
        long start = System.nanoTime() + warmUp;
        Thread[] threads = start(producers, producer -> {
            long due = start - warmUp + (long) (period * new Random(producer * 7919L).nextDouble());
            for (int timed = 0; timed < calls; ) {
                due += period;
                while (System.nanoTime() < due) LockSupport.parkNanos(due - System.nanoTime());
                long began = System.nanoTime();
                pool.submit(() -> {});
                times[producer * calls + timed] = (System.nanoTime() - began) / 1e3;
                if (began >= start) timed++;
            }
        });
        TimeUnit.NANOSECONDS.sleep(start - System.nanoTime());
        long cpu = -cpuNanos();
        TimeUnit.NANOSECONDS.sleep(period * (calls - 5));
        cpu += cpuNanos();
        for (Thread thread : threads) thread.join();
        Arrays.sort(times);
        System.out.println("p50 us=" + times[times.length / 2]);
        System.out.println("p99 us=" + times[times.length * 99 / 100]);
        System.out.println("CPU us=" + cpu / 1e3 / ((calls - 5) * producers));
    }
}
