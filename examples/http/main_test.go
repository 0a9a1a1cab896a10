package main

func Example() {
	main()
	// Output:
	// The catalogue drops a connection, then answers 503, then recovers.
	//   200 OK "socks"
	// That took 3 attempts.
	//
	// The reviews service is down.
	//   500 Internal Server Error ""
	// After more of those, requests are not sent: the circuit is open.
	//
	// The catalogue has a circuit of its own.
	//   200 OK "socks"
	//
	// The payment service takes a charge, and then drops the connection.
	//   outcome unknown
	// It was sent 1 time.
}
