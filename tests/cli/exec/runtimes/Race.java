import java.util.ArrayList;
import java.util.List;

/** Prints the order in which its threads took a lock. */
public class Race {
    public static void main(String[] arguments) throws InterruptedException {
        StringBuffer order = new StringBuffer();
        List<Thread> threads = new ArrayList<>();
        for (char letter = 'a'; letter <= 'f'; letter++) {
            char name = letter;
            threads.add(new Thread(() -> {
                for (int round = 0; round < 10; round++) {
                    order.append(name);
                    Thread.yield();
                }
            }));
        }
        threads.forEach(Thread::start);
        for (Thread thread : threads) thread.join();
        Thread.sleep(60_000);
        System.out.println("order " + order);
    }
}
