// Prints the partition that Sarama's hash partitioner gives each key. The arguments are the count, and then the keys.
package main

import (
	"fmt"
	"os"
	"strconv"

	"github.com/Shopify/sarama"
)

func main() {
	count, _ := strconv.Atoi(os.Args[1])
	partitioner := sarama.NewHashPartitioner("topic")
	for _, key := range os.Args[2:] {
		partition, _ := partitioner.Partition(&sarama.ProducerMessage{Key: sarama.StringEncoder(key)}, int32(count))
		fmt.Println(partition, key)
	}
}
