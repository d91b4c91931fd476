use crate::harness::{Array, Bench};
use rushlight_base::Primitive;
use rushlight_base::primitive::{Rule, Update};

pub fn run(bench: &Bench) {
    for shape in [[64, 10, 1], [16_384, 10, 1], [4096, 128, 1], [1024, 4096, 1], [8, 21, 4096], [1, 1024, 1024]] {
        let [x, y, dx] = [(); 3].map(|()| Array::floats(&shape));
        for (name, log) in [("softmax", false), ("log softmax", true)] {
            bench.stream(&format!("{name} {shape:?}"), Primitive::Softmax { log }, &[&x], &[&y]);
            bench.stream(&format!("{name} {shape:?} backward"), Primitive::SoftmaxBackward { log }, &[&x, &y], &[&dx]);
        }
    }
    for shape in [[256, 512, 1], [16, 512, 16], [8, 2048, 49], [8, 256, 196], [1, 19, 4040], [8, 64, 12_544]] {
        let ([x, y, dy], name) =
            ([(); 3].map(|()| Array::floats(&shape)), |part| format!("batch norm {shape:?} {part}"));
        let [mean, variance, weight, dweight, dbias] = [(); 5].map(|()| Array::floats(&shape[1..2]));
        bench.stream(&name("statistics"), Primitive::ChannelStats, &[&x], &[&mean, &variance]);
        bench.stream(
            &name("forward"),
            Primitive::ChannelNorm { eps: 1.0 },
            &[&x, &mean, &variance, &weight, &weight],
            &[&y],
        );
        let backward = Primitive::ChannelNormBackward { eps: 1.0, own_stats: Some(1) };
        bench.stream(&name("backward"), backward, &[&dy, &x, &mean, &variance, &weight], &[&y, &dweight, &dbias]);
    }
    for shape in [[8192, 32], [1024, 256], [256, 4096]] {
        let ([x, y, dy], name) =
            ([(); 3].map(|()| Array::floats(&shape)), |part| format!("layer norm {shape:?} {part}"));
        let [mean, scale, weight, dweight, dbias] = [0, 0, 1, 1, 1].map(|dim| Array::floats(&[shape[dim]]));
        bench.stream(
            &name("forward"),
            Primitive::RowNorm { eps: 1.0, centered: true },
            &[&x, &weight, &weight],
            &[&y, &mean, &scale],
        );
        let backward = Primitive::RowNormBackward { centered: true };
        bench.stream(&name("backward"), backward, &[&dy, &x, &mean, &scale, &weight], &[&y, &dweight, &dbias]);
    }
    for n in [4096, 1 << 20] {
        for (name, rule, states) in [
            ("sgd", Rule::Sgd { lr: 0.1, momentum: 0.9, dampening: 0.0, nesterov: false, first: false }, 1),
            (
                "adam",
                Rule::Adam {
                    beta1: 0.9,
                    beta2: 0.9,
                    eps: 1.0,
                    m_rate: 0.1,
                    g_rate: 0.0,
                    root_scale: 1.0,
                    adaptive: true,
                },
                2,
            ),
            ("adadelta", Rule::Adadelta { lr: 0.1, rho: 0.9, eps: 1e-6 }, 2),
        ] {
            let [gradient, parameter, first, second] = [(); 4].map(|()| Array::floats(&[n]));
            [&first, &second].into_iter().for_each(|state| state.fill_with(Primitive::Fill(0.0.into())));
            let update = Primitive::Update(&[Update { rule, maximize: false, weight_decay: 0.0, shrink: 1.0 }]);
            bench.stream(
                &format!("update {n} {name}"),
                update,
                &[&gradient],
                &[&parameter, &first, &second][..=states],
            );
        }
    }
}
