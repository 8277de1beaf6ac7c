/*
 * A model of leases on one token bucket, for spin: renewal for a short or a long life, expiry
 * and recall, with messages that are lost, late and repeated. It follows local/escrow.go for
 * Redis and local/renewal.go for the nodes. The property is promise 1: an exact bucket that is fed
 * every admission never overflows.
 *
 * Time moves in ticks, in each of which one token drains. Anything else may happen any number of
 * times between two ticks, or not at all, so a node may pause for any span. The refund of a lease
 * that ran out is not modelled.
 *
 * Each -DWITHOUT_... takes away one rule, and must make the check fail.
 */

#define NODES    2
#define BURST    2
#define SHORT    1 /* the life of a lease, in ticks */
#define LONG     3

/* The first node's lease has room for every order of two renewals and its end. */
#define RENEWALS(n) (n == 0 -> 3 : 2)

#define min(a, b) ((a) < (b) -> (a) : (b))
#define drain(level) level = (level > 0 -> level - 1 : 0)

/* What Redis knows of a lease. seq is zero if it knows nothing. */
typedef Holder { byte seq, tokens, spent, life }

typedef Node {
  byte seq;      /* of its latest renewal */
  byte held, spent;
  byte life;     /* ticks for which it may spend */
  byte sentHeld; /* in the renewal under way */
  byte sentLife; /* ticks until a lease that began when that left would end */
  bool waiting, ended
}

/* A message stays where it is when it is read, so it may be read late, again or never. */
typedef Renewal { byte seq, spent, held, life; bool ends }
typedef Reply { byte seq, kept, granted }

byte used;  /* the bucket in Redis */
byte exact; /* the bucket that sees every admission at its instant */
Holder holders[NODES];
Node nodes[NODES];
Renewal latest[NODES], earlier[NODES];
Reply replies[NODES];

#ifdef WITHOUT_ESCROW
#define free (BURST - used)
#define charge(n) skip
#define lend(n) used = used + n
#else
#define free (BURST - used - holders[0].tokens - holders[1].tokens)
#define charge(n) used = used + n
#define lend(n) skip
#endif

inline admit() {
  exact++;
  assert(exact <= BURST)
}

inline forget(h) {
  h.seq = 0; h.tokens = 0; h.spent = 0; h.life = 0
}

/* renew is Redis's answer to the renewal q from node n. It grants one token, if one is free. */
inline renew(n, q) {
  byte newlySpent = min((q.spent > holders[n].spent -> q.spent - holders[n].spent : 0), holders[n].tokens);
  charge(newlySpent);
  holders[n].tokens = min(q.held, holders[n].tokens - newlySpent);
  if
  :: q.ends -> forget(holders[n])
  :: else ->
    replies[n].seq = q.seq;
    replies[n].kept = holders[n].tokens;
    replies[n].granted = (free > 0 -> 1 : 0);
    lend(replies[n].granted);
    holders[n].tokens = holders[n].tokens + replies[n].granted;
    holders[n].seq = q.seq; holders[n].spent = q.spent; holders[n].life = q.life
  fi;
  newlySpent = 0
}

inline send(n, isLast, askedLife) {
  earlier[n].seq = latest[n].seq; earlier[n].spent = latest[n].spent; earlier[n].held = latest[n].held;
  earlier[n].life = latest[n].life; latest[n].life = askedLife;
  nodes[n].seq++;
  latest[n].seq = nodes[n].seq; latest[n].spent = nodes[n].spent; latest[n].held = nodes[n].held; latest[n].ends = isLast
}

#define mayRenew(n) (!nodes[n].ended && nodes[n].seq < RENEWALS(n) - 1)

/* askFor sends a renewal. Any that is under way is given up. */
inline askFor(n, wantedLife) {
  send(n, false, wantedLife);
#ifndef WITHOUT_SHORTENING
  nodes[n].life = min(nodes[n].life, wantedLife);
#endif
  nodes[n].sentHeld = nodes[n].held; nodes[n].sentLife = wantedLife; nodes[n].waiting = true
}

#ifdef WITHOUT_SEQUENCE
#define isNews(n, q) (q.seq > 0)
#else
#define isNews(n, q) (q.seq > holders[n].seq)
#endif

active [NODES] proctype node() {
end:
  do
  :: d_step { /* a request is answered from the lease */
    nodes[_pid].held > 0 && nodes[_pid].life > 0;
    nodes[_pid].held--; nodes[_pid].spent++;
    admit()
  }
  :: d_step { mayRenew(_pid); askFor(_pid, SHORT) }
  :: d_step { mayRenew(_pid); askFor(_pid, LONG) }
  :: d_step { /* its reply arrives */
    nodes[_pid].waiting && replies[_pid].seq == nodes[_pid].seq;
#ifndef WITHOUT_DROPPING
    nodes[_pid].held = nodes[_pid].held - min(nodes[_pid].held, nodes[_pid].sentHeld - replies[_pid].kept);
#endif
    nodes[_pid].held = nodes[_pid].held + replies[_pid].granted;
#ifdef WITHOUT_EARLY_DEADLINE
    nodes[_pid].life = latest[_pid].life;
#else
    nodes[_pid].life = nodes[_pid].sentLife;
#endif
    nodes[_pid].sentHeld = 0; nodes[_pid].sentLife = 0; nodes[_pid].waiting = false
  }
  :: d_step { /* a recall arrives. Nothing vouches for a notice, so that may be at any time */
    !nodes[_pid].ended && nodes[_pid].seq > 0;
    byte unspent = nodes[_pid].held;
    nodes[_pid].held = 0;
    send(_pid, true, 0);
#ifdef WITHOUT_STOPPING
    nodes[_pid].held = unspent;
#else
    nodes[_pid].life = 0;
#endif
    unspent = 0; nodes[_pid].sentHeld = 0; nodes[_pid].sentLife = 0; nodes[_pid].waiting = false; nodes[_pid].ended = true
  }
  :: d_step { isNews(_pid, latest[_pid]); renew(_pid, latest[_pid]) }
  :: d_step { isNews(_pid, earlier[_pid]); renew(_pid, earlier[_pid]) }
  od
}

/* A request on any node may go to Redis by itself. */
active proctype direct() {
end:
  do
  :: d_step { free > 0; used++; admit() }
  od
}

active proctype clock() {
  byte n;
  do
  :: d_step {
    drain(used); drain(exact);
    for (n : 0 .. NODES - 1) {
      drain(nodes[n].life); drain(nodes[n].sentLife); drain(holders[n].life);
      if
      :: holders[n].life == 0 -> charge(holders[n].tokens); forget(holders[n]) /* it counts as spent */
      :: else
      fi
    }
    n = 0
  }
  od
}
