package main

func Example() {
	main()
	// Output: Ada <nil>
}
