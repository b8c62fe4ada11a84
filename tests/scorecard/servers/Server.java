import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.InputStream;
import java.io.StringReader;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import javax.xml.xpath.XPathExpressionException;
import javax.xml.xpath.XPathFactory;
import org.xml.sax.InputSource;

/** A server that runs the steps in its environment (docs/scorecard.md). */
public final class Server {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();
    private static final ReentrantLock LOCK = new ReentrantLock();
    private static final AtomicInteger REQUESTS = new AtomicInteger();
    private static volatile Object sink;
    private static Object kept;
    private static long roundsPerMs;

    /** Allocates as it goes, so that the collector and the compiler have work too. */
    private static void round() {
        StringBuilder text = new StringBuilder();
        for (int count = 0; count < 500; count++) {
            text.append(Math.sqrt(count));
        }
        sink = text;
    }

    /** Returns how many rounds it took. */
    private static long computeByClock(long ms) {
        long end = THREADS.getCurrentThreadCpuTime() + ms * 1_000_000;
        long rounds = 0;
        for (; THREADS.getCurrentThreadCpuTime() < end; rounds++) {
            round();
        }
        return rounds;
    }

    /** A virtual thread has no CPU clock, so its work is counted in rounds, once they are compiled. */
    private static void calibrate() {
        for (int attempt = 0; attempt < 6; attempt++) {
            roundsPerMs = Math.max(roundsPerMs, computeByClock(50) / 50);
        }
    }

    private static void compute(long ms) {
        if (!Thread.currentThread().isVirtual()) {
            computeByClock(ms);
            return;
        }
        for (long left = ms * roundsPerMs; left > 0; left--) {
            round();
        }
    }

    /** Small objects, of about that many MiB in all. */
    private static List<Object> objects(int mib) {
        List<Object> lists = new ArrayList<>();
        for (int list = 0; list < mib * 64; list++) {
            Object[] items = new Object[584];
            Arrays.setAll(items, id -> new long[] {id});
            lists.add(items);
        }
        return lists;
    }

    /** That much stays on the heap for good, as a cache does. */
    static void keep(int mib) {
        kept = objects(mib);
    }

    /** Runs a lot of code a few times each, as a framework does that reads its configuration. */
    private static void readXml(int files) throws IOException {
        String beans = "<bean id='a' class='b.C'><property name='d' value='1'/></bean>".repeat(50);
        try {
            for (int file = 0; file < files; file++) {
                InputSource text = new InputSource(new StringReader("<beans>" + beans + "</beans>"));
                sink = XPathFactory.newInstance().newXPath().evaluate("sum(//bean/*/@value)", text);
            }
        } catch (XPathExpressionException error) {
            throw new IOException(error);
        }
    }

    private static void sleep(long ms) {
        long end = System.nanoTime() + ms * 1_000_000;
        while (System.nanoTime() < end) {
            LockSupport.parkNanos(end - System.nanoTime());
        }
    }

    private static void call() throws IOException {
        URI peer = URI.create("http://" + System.getenv("PEER") + "/work");
        try (InputStream reply = peer.toURL().openStream()) {
            reply.readAllBytes();
        }
    }

    static void run(String steps) throws IOException {
        try {
            for (String step : steps.split(" ")) {
                String[] parts = step.split(":");
                switch (parts[0]) {
                    case "" -> {}
                    case "cpu" -> compute(Long.parseLong(parts[1]));
                    case "churn" -> sink = objects(Integer.parseInt(parts[1])).size();
                    case "xml" -> readXml(Integer.parseInt(parts[1]));
                    case "sleep" -> sleep(Long.parseLong(parts[1]));
                    case "lock" -> LOCK.lock();
                    case "call" -> call();
                    default -> throw new IllegalArgumentException("unknown step " + step);
                }
            }
        } finally {
            if (LOCK.isHeldByCurrentThread()) {
                LOCK.unlock();
            }
        }
    }

    private static void handle(HttpExchange exchange) throws IOException {
        try (exchange) {
            String path = exchange.getRequestURI().getPath();
            if (path.equals("/work")) {
                String[] kinds = System.getenv("WORK").split(" or ");
                run(kinds[REQUESTS.getAndIncrement() % kinds.length]);
            } else if (!path.equals("/ping")) {
                run(System.getenv("HEALTH"));
            }
            exchange.sendResponseHeaders(200, 2);
            exchange.getResponseBody().write(new byte[] {'o', 'k'});
        }
    }

    public static void main(String[] arguments) throws IOException {
        run(System.getenv("STARTUP"));
        InetSocketAddress address = new InetSocketAddress(Integer.parseInt(System.getenv("PORT")));
        HttpServer server = HttpServer.create(address, Integer.parseInt(System.getenv("BACKLOG")));
        if (System.getenv("MODEL").equals("pool")) {
            int workers = Integer.parseInt(System.getenv("WORKERS"));
            server.setExecutor(Executors.newFixedThreadPool(workers));
        } else {
            calibrate();
            server.setExecutor(Executors.newVirtualThreadPerTaskExecutor());
        }
        server.createContext("/", Server::handle);
        server.start();
        System.out.println("ready");
        System.in.readAllBytes();
        System.exit(0);
    }
}
