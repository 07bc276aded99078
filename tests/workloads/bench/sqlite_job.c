// Fills, indexes and queries an in-memory database of 200,000 rows. The result is in seconds.
#include <sqlite3.h>

#include "bench/timed.h"

static const char JOB[] =
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, note TEXT, amount INTEGER);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 200000)"
    "  INSERT INTO orders SELECT i, 'customer ' || (i * 7919 % 5000), printf('%0200d', i), i % 997"
    "  FROM n;"
    "CREATE INDEX by_customer ON orders(customer);"
    "SELECT customer, sum(amount), max(note) FROM orders GROUP BY customer ORDER BY 2;";

int main(void) {
    say("ready");
    await_line();
    double start = seconds_now();
    sqlite3 *database;
    if (sqlite3_open(":memory:", &database) || sqlite3_exec(database, JOB, NULL, NULL, NULL)) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(database));
        return 1;
    }
    report_and_hold(seconds_now() - start);
    return 0;
}
