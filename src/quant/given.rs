//! Parameters that the user gave, or that came with codes.

use super::table::{Column, Lookup};
use crate::engine::Engine;
use crate::files::{Params, ParamsFile, Tensor};
use crate::kernel::{Working, first_outside};
use crate::tensor::{CodeType, DType, Grouping, Header, Scheme, bracketed};
use anyhow::{Context, Result, bail, ensure};

#[derive(Clone)]
pub enum Value {
    Number(f64),
    Tensor(Tensor),
}

#[derive(Clone)]
pub struct Given {
    pub scale: Value,
    pub zero_point: Value,
    /// The scheme that they were stored with.
    pub scheme: Option<Scheme>,
    /// Whether they come from an archive or with codes, where their types mean something.
    pub stored: bool,
}

impl From<ParamsFile> for Given {
    fn from(ParamsFile { scheme, scale, zero_point, .. }: ParamsFile) -> Self {
        Self {
            scale: Value::Tensor(scale),
            zero_point: zero_point.map_or(Value::Number(0.0), Value::Tensor),
            scheme,
            stored: true,
        }
    }
}

impl From<&Params> for Given {
    fn from(params: &Params) -> Self {
        ParamsFile::from(params).into()
    }
}

impl Value {
    fn tensor(&self) -> Option<&Tensor> {
        if let Self::Tensor(tensor) = self { Some(tensor) } else { None }
    }

    /// The values in the order of `parameter`. One that is not `valid` is an error, worded by `complaint`.
    fn column<T: Working>(
        &self,
        engine: &Engine,
        parameter: &Header,
        valid: impl Fn(T) -> bool + Send + Sync + 'static,
        complaint: impl Fn(T) -> String + Send + Sync + 'static,
    ) -> Result<Column<T>> {
        let isa = engine.isa;
        let check = move |values: &[T]| {
            first_outside(isa, values, |value| !valid(value)).map_or(Ok(()), |at| bail!(complaint(values[at])))
        };
        match self {
            Self::Number(number) => check(&[T::of(*number)]).map(|()| Column::Held(vec![T::of(*number)])),
            Self::Tensor(tensor) => {
                Column::read(engine, tensor.in_order(parameter.order()).open(engine)?, Box::new(check))
            }
        }
    }

    fn subject(&self, what: &str) -> String {
        self.tensor().map_or(format!("the {what}"), |tensor| format!("{}: a {what}", tensor.label))
    }
}

impl Given {
    fn stored_dtype(&self, value: &Value) -> Option<DType> {
        value.tensor().filter(|_| self.stored).map(|tensor| tensor.header.dtype)
    }

    pub fn has_double_scale(&self) -> bool {
        self.stored_dtype(&self.scale) == Some(DType::F64)
    }

    pub fn grouping(&self, asked: Grouping) -> Result<Grouping> {
        let Some(Scheme { grouping, .. }) = self.scheme else {
            let files = self.scale.tensor().or(self.zero_point.tensor()).is_some();
            ensure!(
                files || asked.is_per_tensor(),
                "--axis and --block expect a scale per group; give --scale a .npy file"
            );
            return Ok(asked);
        };
        let axis = grouping.axis.or(grouping.block.map(|_| -1));
        let agree = asked.axis.is_none_or(|asked| Some(asked) == axis)
            && asked.block.is_none_or(|_| asked.block == grouping.block);
        ensure!(agree, "the parameters are {grouping}; leave out --axis and --block");
        Ok(grouping)
    }

    /// The scheme, from the parameters where they bring one and otherwise from the options.
    pub fn scheme(&self, code: Option<CodeType>, narrow: bool, grouping: Grouping) -> Result<Scheme> {
        let grouping = self.grouping(grouping)?;
        let Some(stored) = self.scheme else {
            let code = code.or(self.stored_dtype(&self.zero_point).and_then(CodeType::filling));
            return Ok(Scheme { code: code.unwrap_or(CodeType::INT8), narrow, grouping });
        };
        let agree = code.is_none_or(|code| code == stored.code) && (stored.narrow || !narrow);
        ensure!(agree, "the parameters are for {stored}; leave out --dtype and --narrow");
        Ok(stored)
    }

    /// The header that each parameter of `tensor` must have.
    pub fn check_shapes(&self, tensor: &Header, grouping: Grouping, dtype: DType) -> Result<Header> {
        let parameter = grouping.resolve(tensor.shape())?.parameter(tensor, dtype);
        for file in [&self.scale, &self.zero_point].into_iter().filter_map(Value::tensor) {
            let fits =
                file.header.shape() == parameter.shape() || (grouping.is_per_tensor() && file.header.count() == 1);
            if !fits {
                let (found, expected) = (bracketed(file.header.shape()), bracketed(parameter.shape()));
                let advice = if self.scheme.is_some() { "" } else { "; check --axis and --block" };
                bail!("{} has the shape {found}, but {tensor} {grouping} expects {expected}{advice}", file.label);
            }
        }
        Ok(parameter)
    }

    /// Reads and checks the values. `zero_points` is their allowed range. A stored scale may be 0 if `decoding`.
    pub fn lookup<T: Working>(
        &self,
        engine: &Engine,
        parameter: &Header,
        (lo, hi): (i32, i32),
        decoding: bool,
    ) -> Result<Lookup<T>> {
        // A scale that only became 0 in the working type would silently erase its group.
        let zero_allowed = decoding && self.scale.tensor().is_some_and(|file| T::DTYPE.holds(file.header.dtype));
        let valid = move |scale: T| scale.is_finite() & ((scale > T::ZERO) | (zero_allowed & (scale == T::ZERO)));
        let given = self.scale.clone();
        let factor = self.scale.column(engine, parameter, valid, move |scale| {
            format!("{} is {scale:?} in {}, but must be positive and finite", given.subject("scale"), T::DTYPE)
        })?;
        let valid = move |zero: T| {
            (zero >= T::of(lo.into())) & (zero <= T::of(hi.into())) & (zero + T::SHIFT - T::SHIFT == zero)
        };
        let given = self.zero_point.clone();
        let zero = self.zero_point.column(engine, parameter, valid, move |zero| {
            let allowed = match lo == hi {
                true => "0 for codes of more than 16 bits".into(),
                false => format!("an integer from {lo} to {hi}"),
            };
            format!("{} is {}, but must be {allowed}", given.subject("zero point"), zero.wide())
        })?;
        Ok(Lookup { factor, zero })
    }

    /// The parameters for making codes of `scheme` from `tensor`.
    pub fn lookup_for<T: Working>(&self, engine: &Engine, tensor: &Tensor, scheme: &Scheme) -> Result<Lookup<T>> {
        let parameter = self.check_shapes(&tensor.header, scheme.grouping, T::DTYPE).context(tensor.label.clone())?;
        self.lookup(engine, &parameter, scheme.zero_points(), false)
    }
}
