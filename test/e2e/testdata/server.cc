// A program with no Python, which leaks small blocks beside healthy churn unless it has an argument.
#include <unistd.h>

#include <cstdio>
#include <string>
#include <vector>

namespace service {

const int records = 2000, record_size = 200;

struct Cache {
	std::vector<char *> entries;

	void remember()
	{
		for (int i = 0; i < records; i++)
			entries.push_back(new char[record_size]()); // remember
	}
};

[[gnu::noinline]] size_t parse()
{
	std::vector<std::string> words(2000, std::string(100, 'x'));
	return words.size();
}

[[gnu::noinline]] void answer(bool fixed)
{
	Cache cache;
	cache.remember();
	for (char *entry : cache.entries) {
		if (fixed)
			delete[] entry;
	}
}

} // namespace service

int main(int argc, char **)
{
	const int steps = 250;
	for (int step = 0; step < steps; step++) {
		usleep(40000);
		service::parse();
		service::answer(argc > 1);
	}
	printf("{\"steps\": %d, \"bytes_per_step\": %d}\n", steps, service::records * service::record_size);
}
