use std::collections::BTreeMap;

use super::*;

/// A file of one byte for each row, which is also its summary.
struct Bytes(Box<dyn Output>, Vec<u8>);

impl FileWriter for Bytes {
    type Format = ();
    type Rows = Vec<u8>;
    type Summary = Vec<u8>;

    fn begin((): &(), output: Box<dyn Output>) -> io::Result<Self> {
        Ok(Self(output, Vec::new()))
    }

    fn write(&mut self, rows: &Vec<u8>, start: usize, max: u64) -> io::Result<Option<usize>> {
        let taken = (rows.len() - start).min(max as usize - self.1.len());
        self.1.extend(&rows[start..start + taken]);
        Ok((self.1.len() as u64 == max).then_some(start + taken))
    }

    fn finish(self) -> io::Result<(Finished, Vec<u8>)> {
        Ok((self.0.finish()?, self.1))
    }

    fn count(rows: &Vec<u8>) -> usize {
        rows.len()
    }

    fn pack(rows: &Vec<u8>, out: &mut Vec<u8>) -> io::Result<()> {
        out.extend(rows);
        Ok(())
    }

    fn unpack((): &(), bytes: Vec<u8>) -> io::Result<Vec<u8>> {
        Ok(bytes)
    }
}

struct Numbered(usize);

impl io::Write for Numbered {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output for Numbered {
    fn finish(self: Box<Self>) -> io::Result<Finished> {
        Ok(Finished {
            index: self.0,
            bytes: 0,
            parts: Vec::new(),
        })
    }
}

/// Each file's key and content, in the order of their creation.
#[derive(Default)]
struct Files(Vec<(u16, Option<Vec<u8>>)>);

impl Destination<u16, Vec<u8>> for Files {
    fn create(&mut self, keys: &[&u16]) -> Outcome<Vec<Box<dyn Output>>> {
        let create = |key: &&u16| {
            self.0.push((**key, None));
            Box::new(Numbered(self.0.len() - 1)) as _
        };
        Ok(keys.iter().map(create).collect())
    }

    fn keep(&mut self, file: Finished, content: Vec<u8>) -> Outcome {
        self.0[file.index].1 = Some(content);
        Ok(())
    }
}

#[test]
fn each_key_gets_its_rows_in_order_in_as_few_files_as_hold_them() {
    let folder = tempfile::tempdir().unwrap();
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (file_bytes, keys) = (random.usize(1..300), random.u16(1..400));
        let mut open = OpenFiles::<u16, Bytes>::new(FileLimits {
            file_bytes: file_bytes as u64,
            memory: MEMORY_PER_STREAM * 2,
            spool_folder: folder.path().into(),
        });
        let (mut files, mut expected) = (Files::default(), BTreeMap::<_, Vec<u8>>::new());
        for _ in 0..1000 {
            let key = random.u16(..keys);
            let rows: Vec<u8> = (0..random.u8(1..40)).map(|_| random.u8(..)).collect();
            open.write(&key, &(), &rows, &mut files).unwrap();
            expected.entry(key).or_default().extend(rows);
        }
        assert!(files.0.iter().filter(|file| file.1.is_none()).count() <= 2);
        open.finish(&mut files).unwrap();
        for (key, rows) in expected {
            let own = files.0.iter().filter(|file| file.0 == key);
            let contents: Vec<_> = own.map(|file| file.1.as_deref().unwrap()).collect();
            assert_eq!(contents, Vec::from_iter(rows.chunks(file_bytes)), "{seed}");
        }
    }
}
