package main

func Example() {
	main()
	// Output:
	// retry.scheduled: database is locked (5) (SQLITE_BUSY)
	// the other connection lets go of its lock
	// ada pays 30, which leaves 70
	// ada cannot pay 500: insufficient funds
	// ada has 70
	// bo has 30
}
