package partition_test

const childRole = "SEGLOG_TEST_CHILD"

func runChild(role string, args []string) int { return 0 }
